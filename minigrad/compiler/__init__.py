"""`mg.compile`: record a function once, and replay it without its Python.

`recording` runs the function on Tensors and writes down a straight-line `program`. `simplify` drops dead work and
shares common work, and `elementwise` joins chains of element-by-element ops. A `plan` runs the result, and `source`
writes it as NumPy. `watching` notices when anything that the recording depended on has changed, and `branches` when
a plain call would have gone another way.
"""

from minigrad.compiler.function import Compiled, NotCompiledWarning, compile

__all__ = ["Compiled", "NotCompiledWarning", "compile"]
