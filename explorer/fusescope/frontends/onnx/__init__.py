"""Imports ONNX models: `reading` loads one, `walk` visits its ops, and `rules` lowers each."""

from importlib.util import find_spec

from fusescope.errors import MissingToolError

if find_spec("onnx") is None:
    raise MissingToolError('ONNX models need the onnx package: pip install "fusescope[onnx]".')
