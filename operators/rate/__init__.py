from operators.base import Operator


class Rate(Operator):
    name = "rate"
