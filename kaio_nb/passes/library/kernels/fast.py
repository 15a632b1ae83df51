"""The approximate functions, for targets with no hardware for them: they skip only costly cases."""

from .exponential import exp, exp2
from .hyperbolic import tanh
from .logarithm import log, log2
from .powers import rsqrt
from .trigonometric import reduce_moderate, sine_in
from .vocabulary import sqrt

fast_exp = exp
fast_exp2 = exp2
fast_log = log
fast_log2 = log2
fast_rsqrt = rsqrt
fast_tanh = tanh


def fast_sqrt(x):
    return sqrt(x)


def fast_div(x, y):
    return x / y


def fast_pow(x, y):
    return exp2(y * log2(x))


def fast_sin(x):
    r, quadrant = reduce_moderate(x)
    return sine_in(r, quadrant)


def fast_cos(x):
    r, quadrant = reduce_moderate(x)
    return sine_in(r, quadrant + 1)
