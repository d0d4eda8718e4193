"""Consume a stream with clustered errors. No row is kept, and a batch may be delivered twice."""

from collections.abc import Iterator

import numpy as np

import streamreg as sr


def deliveries() -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Stands for a queue, which repeats a batch whose receipt it has missed."""
    quality = np.random.default_rng(0).normal(size=200)
    for offset in (1, 2, 3, 3, 4):
        rng = np.random.default_rng(offset)
        shop = rng.integers(200, size=20_000)
        price = rng.uniform(1, 9, len(shop)) + quality[shop] ** 2
        sales = 50 - 2 * price + 3 * quality[shop] + rng.normal(size=len(shop))
        yield offset, {"sales": sales, "price": price, "shop": shop}


model = sr.Model.create("sales.streamreg", "sales ~ price", cluster="shop", overwrite=True)
for offset, batch in deliveries():
    model.update(batch, name=f"offset {offset}")  # A name that comes again replaces its rows.
    fit = model.result()
    print(f"{fit.nobs:>7,} rows: slope {fit.params['price']:.3f} ({fit.bse['price']:.3f})")
print(fit.summary())
