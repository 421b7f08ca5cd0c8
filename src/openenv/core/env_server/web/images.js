// Telling which values are pictures, and painting them.

import { element } from "./dom.js";
import { NDArray } from "./wire/arrays.js";

const MIN_SIDE = 16;
const MAX_SIDE = 8192;
const MAX_FRAMES = 8;
const SIGNATURES = ["\x89PNG", "\xff\xd8\xff", "GIF8"];
const BASE64_IMAGE = /^(?:data:image\/[a-z]+;base64,|(?=iVBORw0KGgo|\/9j\/|R0lGOD))([\w+/=\s]+)$/;

/** Read a shape as `[frames, height, width, channels]`, or return null. */
function layoutOf(shape) {
  const coloured = shape.length > 2 && [1, 3, 4].includes(shape.at(-1));
  const layout = coloured ? [...shape] : [...shape, 1];
  if (layout.length === 3) layout.unshift(1);
  return layout.length === 4 ? layout : null;
}

/** Paint an array of shape (height, width) or (height, width, 1, 3 or 4); of a stack, the last. */
export function draw(canvas, array, frame = null) {
  const layout = layoutOf(array.shape);
  if (!layout) throw new Error(`An array of shape (${array.shape.join(", ")}) is not a picture.`);
  const [frames, height, width, channels] = layout;
  const size = height * width * channels;
  const start = (frame ?? frames - 1) * size;
  const source = asBytes(array).subarray(start, start + size);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const image = new ImageData(width, height);
  const pixels = image.data;
  const stride = channels > 1 ? 1 : 0;
  for (let from = 0, to = 0; from < size; from += channels, to += 4) {
    pixels[to] = source[from];
    pixels[to + 1] = source[from + stride];
    pixels[to + 2] = source[from + 2 * stride];
    pixels[to + 3] = channels === 4 ? source[from + 3] : 255;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** Other dtypes have no agreed range, so theirs is stretched from black to white. */
function asBytes({ dtype, data }) {
  if (dtype === "uint8") return data;
  const numbers = Float64Array.from(data, Number);
  let low = 0;
  let high = 1;
  for (const number of numbers) {
    if (!Number.isFinite(number)) continue;
    low = Math.min(low, number);
    high = Math.max(high, number);
  }
  return Uint8ClampedArray.from(numbers, (number) => (255 * (number - low)) / (high - low));
}

/** Return canvases that show `value`, or null if it is not a picture. */
export function picturesOf(value, label) {
  const blank = () => element("canvas", { role: "img", "aria-label": label });
  const file = imageFile(value);
  if (file) return [paintFile(blank(), file)];
  const array = Array.isArray(value) ? fromNestedLists(value) : value;
  const layout = array instanceof NDArray && array.data && layoutOf(array.shape);
  if (!layout || !layout.slice(1, 3).every((side) => side >= MIN_SIDE && side <= MAX_SIDE)) {
    return null;
  }
  const count = Math.min(layout[0], MAX_FRAMES);
  return Array.from({ length: count }, (_, index) => {
    const canvas = blank();
    draw(canvas, array, layout[0] - count + index);
    return canvas;
  });
}

function imageFile(value) {
  let bytes = value;
  if (typeof value === "string") {
    const encoded = BASE64_IMAGE.exec(value)?.[1];
    try {
      bytes = encoded && Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
    } catch {
      return null; // It only began like a picture.
    }
  }
  if (!(bytes instanceof Uint8Array)) return null;
  const start = String.fromCharCode(...bytes.subarray(0, 4));
  return SIGNATURES.some((signature) => start.startsWith(signature)) ? new Blob([bytes]) : null;
}

function paintFile(canvas, file) {
  createImageBitmap(file).then(
    (bitmap) => {
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
      canvas.getContext("2d").drawImage(bitmap, 0, 0);
    },
    () => canvas.replaceWith(`A damaged picture of ${file.size} bytes`),
  );
  return canvas;
}

/** An environment written for JSON holds its pixels in lists of lists. */
function fromNestedLists(lists) {
  const shape = [];
  for (let level = lists; Array.isArray(level); level = level[0]) shape.push(level.length);
  if (shape.length < 2 || shape.length > 3) return null;
  const flat = lists.flat(shape.length - 1);
  const isByte = (item) => Number.isInteger(item) && item >= 0 && item < 256;
  const whole = flat.length === shape.reduce((product, length) => product * length);
  if (!whole || !flat.every(isByte)) return null;
  // A grid of small codes would be black all over, so it is stretched like any other dtype.
  return new NDArray(shape.length === 3 ? "uint8" : "int64", shape, Uint8Array.from(flat));
}
