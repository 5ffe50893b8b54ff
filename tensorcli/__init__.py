"""A command line for tensor files.

`load`, `assert_close`, `TensorError`, `TensorWarning` and the pytest fixture `tensor_golden` are public.
Modules are not.
"""

__version__ = "2.0.0"
__all__ = ["TensorError", "TensorWarning", "assert_close", "load"]

# Not imported from `typing`, which would then load with every pytest run and every command.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorcli.api.functions import assert_close, load
    from tensorcli.core.errors import TensorError, TensorWarning
else:

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'tensorcli' has no attribute '{name}'")
        home = "core.errors" if name.startswith("Tensor") else "api.functions"
        return getattr(import_module(f"tensorcli.{home}"), name)

    def __dir__():
        return [*globals(), *__all__]
