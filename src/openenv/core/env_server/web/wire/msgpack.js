// MessagePack, with the wire's three extension types.

import { readArray } from "./arrays.js";

const RAW_ARRAY = 1;
const LZ4_ARRAY = 2;
const BIG_INTEGER = 3;

const toUtf8 = new TextEncoder();
const fromUtf8 = new TextDecoder("utf-8", { ignoreBOM: true });

/** A number that must reach Python as a float even if it is whole, such as a typed "1.0". */
export class Float {
  constructor(value) {
    this.value = value;
  }
}

/** Return `value` as a Number if that holds it exactly, and otherwise as the BigInt it is. */
export function narrowed(value) {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

export function encode(message) {
  const chunks = [];

  function head(code, setter, width, value) {
    const chunk = new Uint8Array(1 + width);
    chunk[0] = code;
    if (width) new DataView(chunk.buffer)[setter](1, value);
    chunks.push(chunk);
  }

  // Any value may take its family's widest form, and requests are too small for that to matter.
  function sized(code, length, body) {
    head(code, "setUint32", 4, length);
    if (body) chunks.push(body);
  }

  function writeInteger(value) {
    if (BigInt.asIntN(64, value) === value) return head(0xd3, "setBigInt64", 8, value);
    const bytes = [];
    for (let rest = value; rest !== 0n && rest !== -1n; rest >>= 8n) {
      bytes.unshift(Number(rest & 255n));
    }
    sized(0xc9, bytes.length + 1, Uint8Array.of(BIG_INTEGER, value < 0 ? 255 : 0, ...bytes));
  }

  function write(value) {
    if (value === null || value === undefined) head(0xc0, null, 0);
    else if (typeof value === "boolean") head(value ? 0xc3 : 0xc2, null, 0);
    else if (typeof value === "bigint" || Number.isSafeInteger(value)) writeInteger(BigInt(value));
    else if (typeof value === "number") head(0xcb, "setFloat64", 8, value);
    else if (value instanceof Float) head(0xcb, "setFloat64", 8, value.value);
    else if (value instanceof Uint8Array) sized(0xc6, value.length, value);
    else if (typeof value === "string") {
      const bytes = toUtf8.encode(value);
      sized(0xdb, bytes.length, bytes);
    } else if (Array.isArray(value)) {
      sized(0xdd, value.length);
      for (const item of value) write(item);
    } else {
      const entries = Object.entries(value);
      sized(0xdf, entries.length);
      for (const entry of entries) entry.forEach(write);
    }
  }

  write(message);
  const bytes = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
  let at = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, at);
    at += chunk.length;
  }
  return bytes;
}

export function decode(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;

  function advance(count) {
    if (at + count > bytes.length) throw new Error("The message is cut off.");
    at += count;
    return at - count;
  }

  function integer(width, signed = false) {
    const kind = `${signed ? "Int" : "Uint"}${8 * width}`;
    const start = advance(width);
    return width === 8 ? narrowed(view[`getBig${kind}`](start)) : view[`get${kind}`](start);
  }

  const take = (count) => bytes.subarray(advance(count), at);
  const text = (count) => fromUtf8.decode(take(count));
  const list = (length) => Array.from({ length }, read);
  // `fromEntries` keeps a key named __proto__ an ordinary key.
  const map = (length) => Object.fromEntries(Array.from({ length }, () => [read(), read()]));

  function extension(length) {
    const type = integer(1, true);
    const body = take(length);
    if (type === RAW_ARRAY || type === LZ4_ARRAY) return readArray(body, type === LZ4_ARRAY);
    if (type !== BIG_INTEGER) return body.slice();
    return BigInt.asIntN(
      8 * length,
      body.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n),
    );
  }

  function read() {
    const code = integer(1);
    if (code < 0x80) return code;
    if (code < 0x90) return map(code & 15);
    if (code < 0xa0) return list(code & 15);
    if (code < 0xc0) return text(code & 31);
    if (code === 0xc0) return null;
    if (code === 0xc1) throw new Error("The message is not MessagePack.");
    if (code < 0xc4) return code === 0xc3;
    if (code < 0xc7) return take(integer(1 << (code - 0xc4))).slice();
    if (code < 0xca) return extension(integer(1 << (code - 0xc7)));
    if (code === 0xca) return view.getFloat32(advance(4));
    if (code === 0xcb) return view.getFloat64(advance(8));
    if (code < 0xd0) return integer(1 << (code - 0xcc));
    if (code < 0xd4) return integer(1 << (code - 0xd0), true);
    if (code < 0xd9) return extension(1 << (code - 0xd4));
    if (code < 0xdc) return text(integer(1 << (code - 0xd9)));
    if (code < 0xde) return list(integer(2 << (code - 0xdc)));
    if (code < 0xe0) return map(integer(2 << (code - 0xde)));
    return code - 256;
  }

  return read();
}
