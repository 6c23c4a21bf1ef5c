BIASES = {1: "optimistic", -1: "pessimistic"}


class WrongError(Exception):
    pass


def require(holds, what, *numbers):
    if not holds:
        raise WrongError(f"{what}: {', '.join(f'{number:.9g}' for number in numbers)}")
