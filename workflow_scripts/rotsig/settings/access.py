"""Typed access to fields that only a subclass, or the assembled config schema, declares."""


def get_field[T](owner: object, name: str, field_type: type[T]) -> T:
    """Return the attribute `name` of `owner`. Raise TypeError unless it is a `field_type`."""
    value = getattr(owner, name)
    if not isinstance(value, field_type):
        raise TypeError(f"{name}: expected {field_type.__name__}, got {type(value).__name__}.")
    return value
