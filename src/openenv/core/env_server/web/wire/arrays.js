// NumPy arrays, as the wire's extension types carry them.

import { decompress } from "./lz4.js";

const TYPED_ARRAYS = {
  b1: Uint8Array,
  u1: Uint8Array,
  u2: Uint16Array,
  u4: Uint32Array,
  u8: BigUint64Array,
  i1: Int8Array,
  i2: Int16Array,
  i4: Int32Array,
  i8: BigInt64Array,
  f2: Uint16Array,
  f4: Float32Array,
  f8: Float64Array,
};
const KINDS = { b: "bool", u: "uint", i: "int", f: "float", c: "complex" };

/** `data` is flat and row-major. It is null for a dtype that JavaScript has no numbers for. */
export class NDArray {
  constructor(dtype, shape, data) {
    this.dtype = dtype;
    this.shape = shape;
    this.data = data;
  }
}

export function readArray(body, compressed) {
  const [nameLength, axes] = body;
  const name = String.fromCharCode(...body.subarray(2, 2 + nameLength));
  const lengths = new DataView(body.buffer, body.byteOffset + 2 + nameLength, 4 * axes);
  const shape = Array.from({ length: axes }, (_, axis) => lengths.getUint32(4 * axis, true));
  const [order, kind] = name;
  const width = Number(name.slice(2));
  const size = shape.reduce((product, length) => product * length, width);
  const packed = body.subarray(2 + nameLength + 4 * axes);
  // A copy, since a typed array must start on a multiple of its item's size.
  const bytes = compressed ? decompress(packed, size) : packed.slice();
  if (order === ">") {
    for (let at = 0; at < size; at += width) bytes.subarray(at, at + width).reverse();
  }
  const Typed = TYPED_ARRAYS[kind + width];
  let data = Typed ? new Typed(bytes.buffer) : null;
  if (kind + width === "f2") data = Float32Array.from(data, fromHalf);
  return new NDArray(kind === "b" ? "bool" : KINDS[kind] + 8 * width, shape, data);
}

function fromHalf(bits) {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}
