// The LZ4 block format, for reading only.

/** Unpack `block`, which must hold exactly `size` bytes. */
export function decompress(block, size) {
  const output = new Uint8Array(size);
  let read = 0;
  let written = 0;

  function length(nibble) {
    let total = nibble;
    if (nibble === 15) {
      do total += block[read];
      while (block[read++] === 255);
    }
    return total;
  }

  while (read < block.length) {
    const token = block[read++];
    const literals = length(token >> 4);
    if (!(read + literals <= block.length && written + literals <= size)) throw damaged();
    output.set(block.subarray(read, read + literals), written);
    read += literals;
    written += literals;
    if (read === block.length) break;

    const start = written - (block[read++] | (block[read++] << 8));
    const end = written + length(token & 15) + 4;
    if (!(start >= 0 && start < written && end <= size)) throw damaged();
    // A match may overlap its own output, so each copy doubles what there is to copy from.
    while (written < end) {
      const count = Math.min(written - start, end - written);
      output.copyWithin(written, start, start + count);
      written += count;
    }
  }
  if (written !== size) throw damaged();
  return output;
}

function damaged() {
  return new Error("A compressed array is damaged.");
}
