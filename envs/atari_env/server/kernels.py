"""The two loops behind ``resize.Shrinker``. ``native`` runs this file to compile them.

Each takes a table of addresses, in the order of ``resize._Arrays``, and checks no bounds. A word is
eight pixels in a row, and only the words that changed are worked on.
"""

# Numba's stubs take Python's integers, which is what these are once compiled.
# mypy: disable-error-code="attr-defined, call-overload, no-untyped-call, type-var"

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from numba import carray, cfunc, types

_WORDS = 20
#: Adding this to a float32 rounds it to a whole number, with halves going to the even one.
_ROUNDER = np.float32(2**23)
_index = np.uintp  # Numba checks a signed index for being negative.


def paint(table: Any, slot: int, whole: int) -> int:
    """Colour the console's frame into one of the two that are pooled.

    Return whether it has a colour that the palette lacks. With ``whole``, every word is painted.
    """
    sizes = carray(table[0], 6, np.intp)
    height, channels = sizes[0], sizes[1]
    words = carray(table[1], (height, _WORDS), np.uint64)
    indices = carray(table[1], (height, _WORDS, 8), np.uint8)
    seen = carray(table[2], (2, height, _WORDS), np.uint64)[slot]
    palette = carray(table[3], (channels, 256), np.uint16)
    frame = carray(table[4], (2, height, _WORDS, 8 * channels), np.uint8)[slot]
    stale = carray(table[5], height, np.uint32)
    used = 0
    for y in range(height):
        difference = np.uint64(whole)
        for word in range(_WORDS):
            difference |= words[y, word] ^ seen[y, word]
        if not difference:
            continue
        for word in range(_WORDS):
            if whole or words[y, word] != seen[y, word]:
                seen[y, word] = words[y, word]
                stale[y] |= 1 << word
                for channel in range(channels):
                    for x in range(8):
                        colour = palette[channel, indices[y, word, x]]
                        frame[y, word, _index(x * channels + channel)] = colour
                        used |= colour
    return used > 255


def shrink(table: Any, _: int, __: int) -> int:
    """Pool the two frames, and average them along each row and then down the columns."""
    height, channels, rows, columns, row_taps, column_taps = carray(table[0], 6, np.intp)
    length = 8 * _WORDS * channels
    frames = carray(table[4], (2, height, length), np.uint8)
    stale = carray(table[5], height, np.uint32)
    pooled = carray(table[6], (height, length), np.uint8)
    narrow = carray(table[7], (height, columns), np.float32)
    sums = carray(table[8], columns, np.float32)
    shrunk = carray(table[9], (rows, columns), np.uint8)
    readers = carray(table[10], (_WORDS, 2), np.uint32)
    row_at = carray(table[11], (rows, row_taps), np.uint32)
    row_weight = carray(table[12], (rows, row_taps), np.float32)
    column_at = carray(table[13], (columns, column_taps // 3, 3), np.uint32)
    column_weight = carray(table[14], (columns, column_taps // 3, 3), np.float32)
    scale, bias = carray(table[15], 2, np.float32)

    for y in range(height):
        changed = stale[y]
        if not changed:
            continue
        line = pooled[y]
        for x in range(length):
            line[x] = max(frames[0, y, x], frames[1, y, x])
        done = _index(0)
        for word in range(_WORDS):
            if changed >> word & 1:
                first, done = max(done, _index(readers[word, 0])), _index(readers[word, 1])
                for x in range(first, done):
                    total = np.float32(0)
                    for group in range(column_taps // 3):
                        for tap in range(3):
                            pixel = np.float32(line[column_at[x, group, tap]])
                            total += pixel * column_weight[x, group, tap]
                    narrow[y, x] = total

    for y in range(rows):
        changed = 0
        for tap in range(row_taps):
            changed |= stale[row_at[y, tap]]
        if not changed:
            continue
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
    signature = types.intp(types.CPointer(types.voidptr), types.intp, types.intp)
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
