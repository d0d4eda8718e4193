"""All use of Numba's private parts. If any of it fails, `compiled` does without this module.

Left to itself, Numba optimises each function three times and makes machine code of it, and does
all that again in every caller. Here a function is optimised once. An inlined one has no machine
code of its own, and a subroutine is called where it lies, by its symbol. Nothing counts references.
"""

import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from inspect import isfunction, signature
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core import compiler
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.core.serialize import dumps

from streamreg.kernels.arrays import Types

Function = Callable[..., Any]
#: Numba's record of a compiled function.
Code = Any

#: The subroutines whose machine code is in this process, by symbol.
_loaded: dict[str, Any] = {}


def supply(dispatcher: Any, find: Callable[[Types], Code | None]) -> None:
    """Make a dispatcher ask `find` for code before it compiles any. Numba's lock is then held."""

    class Supplier(NullCache):
        def load_overload(self, types: Types, context: Any) -> Code | None:
            return find(types)

    dispatcher._cache = Supplier()
    dispatcher._compilation_chain_init_hook = lambda: None  # It searches every installed package.


def accepting(code: Code, types: Types) -> Code:
    """The same code, for arguments that differ only in being read-only."""
    return code._replace(signature=code.signature.return_type(*types), metadata=None)


def serialise(code: Code) -> bytes:
    if any(part.has_dynamic_globals for part in [code.library, *code.library.subroutines()]):
        raise ValueError("The code holds addresses that are valid only in this process.")
    subroutines = {s.name: s.serialize_using_object_code() for s in code.library.subroutines()}
    return dumps((subroutines, code._replace(type_annotation=None)._reduce()))


def deserialise(data: bytes) -> Code:
    """Unlike Numba's own cache, this does not prepare the compiler, which takes 0.3 seconds."""
    context, (subroutines, kernel) = cpu_target.target_context, pickle.loads(data)
    for symbol, library in subroutines.items():
        if symbol not in _loaded:
            _loaded[symbol] = context.codegen().unserialize_library(library)
    return compiler.CompileResult._rebuild(context, *kernel)


class Compiler:
    """Compiles kernels. `helpers` are the functions that they call, and whether each is inlined."""

    def __init__(self, helpers: Mapping[Function, bool]) -> None:
        self._helpers = helpers
        self._helper = cache(self._compile_helper)
        self._caller = cache(self._define_caller)

    def compile(self, function: Function, types: Types) -> Code:
        flags: Any = _Flags()
        flags.nrt, flags.error_model = False, "numpy"
        flags.no_cfunc_wrapper = flags.release_gil = True
        flags.no_cpython_wrapper = flags.no_compile = function in self._helpers
        flags.forceinline = self._helpers.get(function, False)
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Library(target.codegen(), function.__name__)
        library.enable_object_caching()
        return compiler.compile_extra(
            typing, target, self._with_callers(function), types, None, flags, {}, library, _Pipeline
        )

    def _compile_helper(self, function: Function, types: Types) -> Code:
        code = self.compile(function, types)
        if not self._helpers[function]:
            code.library._name = code.fndesc.mangled_name
            code.library.finalize()
            _loaded[code.library.name] = code.library
        return code

    def _with_callers(self, function: Function) -> Function:
        """A copy of a function, in which the name of each helper stands for `_caller`'s."""
        names = {
            name: self._caller(value) if isfunction(value) and value in self._helpers else value
            for name, value in function.__globals__.items()
        }
        return FunctionType(function.__code__, names | _BUILTINS)

    def _define_caller(self, function: Function) -> Any:
        def caller(typing: Any, *types: Any) -> Any:
            code = self._helper(function, tuple(map(numba.types.unliteral, types)))

            def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
                library = context.active_code_library
                (library.inlined if self._helpers[function] else library.called).append(
                    code.library
                )
                return context.call_internal(builder, code.fndesc, code.signature, args)

            return code.signature, emit

        parameters = [
            signature(caller).parameters["typing"],
            *signature(function).parameters.values(),
        ]
        vars(caller)["__signature__"] = signature(caller).replace(parameters=parameters)
        return numba.extending.intrinsic(caller)


class _Flags(compiler.Flags):
    """Numba compares flags at each look-up, slowly. Ours differ in nothing that affects one."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Flags)

    def __hash__(self) -> int:
        return 0


def _chooser(comparison: str) -> Any:
    """`min` or `max` of two numbers. Numba would compile its own for each type, as a function."""

    def choose(typing: Any, a: Any, b: Any) -> Any:
        kind = typing.unify_pairs(numba.types.unliteral(a), numba.types.unliteral(b))

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            if isinstance(kind, numba.types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
            return builder.select(compare(comparison, args[1], args[0]), args[1], args[0])

        return kind(kind, kind), emit

    return numba.extending.intrinsic(choose)


_BUILTINS = {"min": _chooser("<"), "max": _chooser(">")}


class _Pipeline(compiler.CompilerBase):
    """Numba's passes, less the slow ones that are for closures and whole-array expressions."""

    def define_pipelines(self) -> list[Any]:
        pipeline: Any = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        unused = "inline_closure_likes", "nopython_rewrites"
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in unused]
        pipeline.finalize()
        return [pipeline]


class _Library(JITCodeLibrary):
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.inlined: list[_Library] = []
        self.called: list[_Library] = []

    def _parts(self) -> Iterator[_Library]:
        yield self
        for library in self.inlined:
            yield from library._parts()

    def subroutines(self) -> Iterator[_Library]:
        """All that this code needs, each after those that it calls."""
        for library in dict.fromkeys(called for part in self._parts() for called in part.called):
            yield from library.subroutines()
            yield library

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            super().add_linking_library(library)

    def _get_module_for_linking(self) -> Any:
        """Numba keeps this beside the machine code. Nothing inlines it, so names are enough."""
        names = [function.name for function in self.get_defined_functions()]
        return binding.parse_assembly(
            "".join(f'define void @"{x}"() {{ ret void }}' for x in names)
        )

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        module = self._final_module
        exported = {function.name for function in self.get_defined_functions()}
        _, *parts = dict.fromkeys(self._parts())
        for part in parts:
            module.link_in(part._final_module, preserve=True)
        for library in dict.fromkeys(x for part in [self, *parts] for x in part._linking_libraries):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in self.get_defined_functions():
            if function.name not in exported:
                function.linkage = binding.Linkage.internal
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        module.verify()  # This raises an error where LLVM would end the process.
        builder.getModulePassManager().run(module, builder)
        self._finalize_final_module()
