from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from streamreg.passes.blas import single_threaded
from tests.passes.jobs import blas_threads


def test_the_limit_outlasts_the_first_of_two_overlapping_tasks():
    before = blas_threads()
    first, second = single_threaded(), single_threaded()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
    assert blas_threads() == before


def test_other_threads_can_still_set_a_limit_afterwards():
    def limited():
        with threadpool_limits(3, "blas"):
            return blas_threads()

    with single_threaded():
        assert blas_threads() == {1}
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {3}
