"""The body of a process that updates a model on a signal. Importing it loads the kernels."""

import streamreg as sr
from streamreg.model import reading
from tests.store.samples import FORMULA, rows

sr.ols(FORMULA, [rows(0), rows(1)], scheduler="sync")


def update(path, pipe):
    reading.FIRST_FILES = 2
    pipe.send("ready")
    pipe.recv()
    try:
        sr.Model.open(path).update(missing_files="drop", scheduler="sync")
        pipe.send("done")
    except sr.StreamregError as error:
        pipe.send(str(error))
