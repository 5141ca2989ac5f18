"""The limit on the threads of linear algebra, under which measurements and fits run."""

from threadpoolctl import threadpool_limits


def one_thread() -> threadpool_limits:
    """Limit linear algebra to one thread.

    More would crowd other workers, and tie the last digits to the machine. On the small matrices of a fit they are also
    slower, since numpy and scipy each have a pool of threads, and the two compete for the cores.
    """
    import scipy.linalg  # noqa: F401  its library must be loaded to be limited

    return threadpool_limits(1)
