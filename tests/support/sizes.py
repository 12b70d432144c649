"""Looks inside a program that was compiled with `dynamic=`."""

from dataclasses import replace

import fusescope as fs


def general_of(program):
    return program._build.compilation.general


def guards_of(program):
    return [str(guard) for guard in general_of(program).guards]


def compiles_of(program):
    """How many times it has been compiled, for all the calls so far."""
    return len({id(general_of(each)) for each in (program, *program._others)})


def in_variant(program, position):
    """Without the variants before this one, so that small arrays reach the 64-bit kernels."""
    build, general = program._build, general_of(program)
    if not hasattr(general, "variants"):
        return program
    variants = [each[min(position, len(each) - 1) :] for each in general.variants]
    compilation = replace(build.compilation, general=replace(general, variants=variants))
    return fs.Program(replace(build, compilation=compilation))
