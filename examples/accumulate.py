"""Use accumulators in a job of your own: each site sends its statistics, and keeps its rows."""

import pickle

import numpy as np

import streamreg as sr


def run_site(name: str, seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    accumulator = sr.Accumulator("sales ~ np.log(price) + site")
    for _ in range(5):  # Batches could as well come from a queue or a database cursor.
        price = rng.uniform(1, 20, 10_000)
        sales = 100 + 5 * seed - 12 * np.log(price) + rng.normal(0, 4, 10_000)
        accumulator.update({"sales": sales, "price": price, "site": [name] * 10_000})
    return pickle.dumps(accumulator)


messages = [run_site(name, seed) for seed, name in enumerate(["east", "north", "west"])]
total = sum(map(pickle.loads, messages))
print(f"{total.n:,} rows arrived as {sum(map(len, messages)):,} bytes.\n")
print(total.result().summary())
