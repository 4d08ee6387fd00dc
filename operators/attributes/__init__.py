from operators.base import Operator


class Attributes(Operator):
    name = "attributes"
