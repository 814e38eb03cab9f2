"""One exception root, which tells the user's faults from the environment's."""


class SidespinError(Exception):
    """A fault that its message explains in full: what, why, and the remedy."""


class InputError(SidespinError):
    """The user's input or request is wrong. Trying again will not help."""


class InfrastructureError(SidespinError):
    """A service, a device or a disk failed. Trying again may help."""
