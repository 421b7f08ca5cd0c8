"""The two loops behind ``resize.Shrinker``. ``native`` runs this file to compile them.

Each takes a table of addresses, in the order of ``resize._Arrays``, and checks no bounds. A word is
eight pixels in a row, and only the words that changed are worked on. The lines that have any are
listed first, with no branch, since the processor cannot predict which they are.
"""

# Numba's stubs take Python's integers, which is what these are once compiled.
# mypy: disable-error-code="attr-defined, call-overload, no-untyped-call, type-var"

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import carray, cfunc, types
from numba.extending import intrinsic

_WORDS = 20
#: Adding this to a float32 rounds it to a whole number, with halves going to the even one.
_ROUNDER = np.float32(2**23)
_index = np.uintp  # Numba checks a signed index for being negative.


def _count_trailing_zeros(_: Any, number: Any) -> Any:
    return number(number), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(0))


#: Gives the place of the lowest bit that is set, in one instruction.
_lowest_bit: Any = intrinsic(_count_trailing_zeros)


def paint(table: Any, slot: int, screen: Any) -> int:
    """Colour the palette indices at ``screen`` into one of the two frames that are pooled.

    Return whether they have a colour that the palette lacks.
    """
    sizes = carray(table[0], 6, np.intp)
    height, channels = sizes[0], sizes[1]
    words = carray(screen, (height, _WORDS), np.uint64)
    indices = carray(screen, (height * _WORDS, 8), np.uint8)
    seen = carray(table[1], (height, _WORDS), np.uint64)
    unpainted = carray(table[2], (height, 2), np.uint32)
    palette = carray(table[3], (channels, 256), np.uint16)
    frame = carray(table[4], (2, height * _WORDS, 8 * channels), np.uint8)[slot]
    stale = carray(table[5], height, np.uint32)
    lines = carray(table[6], height, np.uint32)

    count = _index(0)
    for y in range(height):
        difference = np.uint64(unpainted[y, slot])
        for word in range(_WORDS):
            difference |= words[y, word] ^ seen[y, word]
        lines[count] = y
        count += _index(difference != 0)

    used = 0
    for y in lines[:count]:
        changed = 0
        for word in range(_WORDS):
            changed |= (words[y, word] != seen[y, word]) << word
        for word in range(_WORDS):
            seen[y, word] = words[y, word]
        left = changed | np.int64(unpainted[y, slot])
        unpainted[y, 1 - slot] |= changed
        unpainted[y, slot] = 0
        stale[y] |= left
        while left:
            place, left = _index(y * _WORDS + _lowest_bit(left)), left & (left - 1)
            for channel in range(channels):
                for x in range(8):
                    colour = palette[channel, indices[place, x]]
                    frame[place, _index(x * channels + channel)] = colour
                    used |= colour
    return used > 255


def shrink(table: Any, _: int, __: Any) -> int:
    """Pool the two frames, and average them along each row and then down the columns."""
    height, channels, rows, columns, row_taps, column_taps = carray(table[0], 6, np.intp)
    length = 8 * _WORDS * channels
    frames = carray(table[4], (2, height, length), np.uint8)
    stale = carray(table[5], height, np.uint32)
    lines = carray(table[6], height, np.uint32)
    pooled = carray(table[7], (height, length), np.uint8)
    narrow = carray(table[8], (height, columns), np.float32)
    sums = carray(table[9], columns, np.float32)
    shrunk = carray(table[10], (rows, columns), np.uint8)
    readers = carray(table[11], (_WORDS, 2), np.uint32)
    row_at = carray(table[12], (rows, row_taps), np.uint32)
    row_weight = carray(table[13], (rows, row_taps), np.float32)
    column_at = carray(table[14], (columns, column_taps // 3, 3), np.uint32)
    column_weight = carray(table[15], (columns, column_taps // 3, 3), np.float32)
    scale, bias = carray(table[16], 2, np.float32)

    count = _index(0)
    for y in range(height):
        lines[count] = y
        count += _index(stale[y] != 0)

    for y in lines[:count]:
        line, changed = pooled[y], np.int64(stale[y])
        for x in range(length):
            line[x] = max(frames[0, y, x], frames[1, y, x])
        while changed:  # Each turn takes one run of neighbouring words.
            first = _lowest_bit(changed)
            carried = changed + (1 << first)
            last, changed = _lowest_bit(carried) - 1, changed & carried
            for x in range(_index(readers[_index(first), 0]), _index(readers[_index(last), 1])):
                total = np.float32(0)
                for group in range(column_taps // 3):
                    for tap in range(3):
                        pixel = np.float32(line[column_at[x, group, tap]])
                        total += pixel * column_weight[x, group, tap]
                narrow[y, x] = total

    count = _index(0)
    for y in range(rows):
        sources = 0
        for tap in range(row_taps):
            sources |= stale[row_at[y, tap]]
        lines[count] = y
        count += _index(sources != 0)

    for y in lines[:count]:
        for x in range(columns):
            sums[x] = 0
        for tap in range(row_taps):
            source, weight = narrow[row_at[y, tap]], row_weight[y, tap]
            for x in range(columns):
                sums[x] += source[x] * weight
        for x in range(columns):
            shrunk[y, x] = np.int32(sums[x] * scale + bias + _ROUNDER)
    for y in range(height):
        stale[y] = 0
    return 0


def object_code() -> bytes:
    """Compile both loops into an object file that needs nothing of Numba's to run."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    signature = types.intp(types.CPointer(types.voidptr), types.intp, types.voidptr)
    module = llvm.parse_assembly("")
    for loop in (paint, shrink):
        function = cfunc(signature, error_model="numpy")(loop)
        part = llvm.parse_assembly(function.inspect_llvm())
        part.get_function(function.native_name).name = f"atari_{loop.__name__}"
        module.link_in(part)
    # Once the rest is private, LLVM sees that nothing raises, and drops the code for that.
    for function in module.functions:
        if not (function.is_declaration or function.name.startswith("atari_")):
            function.linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    builder.getModulePassManager().run(module, builder)
    needed = [one.name for one in module.functions if one.is_declaration]
    if foreign := [name for name in needed if not name.startswith("llvm.")]:
        raise RuntimeError(f"With this version of Numba, the loops call {', '.join(foreign)}.")
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    sys.stdout.buffer.write(object_code())
