// The six pieces, on a square of 100 by 100: each is solid parts, back to front, and engraved lines.

export const NAMES = { p: "pawn", n: "knight", b: "bishop", r: "rook", q: "queen", k: "king" };

const disc = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0z`;
const band = (half, y, height) => {
  const r = height / 2;
  return `M${50 - half} ${y}h${2 * half}a${r} ${r} 0 0 1 0 ${height}h${-2 * half}a${r} ${r} 0 0 1 0 ${-height}z`;
};
const foot = (half) => `M${50 - half} 87v-4q0-7 8-7h${2 * half - 16}q8 0 8 7v4z`;

const SHAPES = {
  p: {
    parts: [
      "M43 49c0 13-3 20-10 28h34c-7-8-10-15-10-28z",
      disc(50, 32, 12.5),
      band(11, 43, 7),
      foot(23),
    ],
  },
  r: {
    parts: ["M36 38l-4 39h36l-4-39z", "M28 16h10v8h7v-8h10v8h7v-8h10v17l-7 7H35l-7-7z", foot(27)],
    lines: "M34 32h32",
  },
  n: {
    parts: [
      "M32 77c0-13 13-18 16-30-4 3-9 4-13 5-3 2-4 7-9 7-5-1-10-4-9-9 4-7 9-12 12-20 2-4 5-6 8-8l1-11 9 8c21 1 31 22 27 58z",
      foot(27),
    ],
    lines: "M55 27c10 7 13 22 12 40M23 51l1-1",
    eye: disc(37, 33, 2.6),
  },
  b: {
    parts: [
      "M42 61c0 7-3 12-8 16h32c-5-4-8-9-8-16z",
      "M50 20c-10 8-17 16-17 25 0 6 3 10 7 13h20c4-3 7-7 7-13 0-9-7-17-17-25z",
      disc(50, 15, 5),
      band(13, 57, 7),
      foot(26),
    ],
    lines: "M57 33l-8 12",
  },
  q: {
    parts: [
      "M31 70L17 31l16 19 0-28 12 26 5-31 5 31 12-26 0 28 16-19-14 39z",
      ...[
        [16, 29],
        [33, 19],
        [50, 14],
        [67, 19],
        [84, 29],
      ].map(([x, y]) => disc(x, y, 4.5)),
      band(19, 69, 7),
      foot(28),
    ],
    lines: "M36 62q14-4 28 0",
  },
  k: {
    parts: [
      "M47 8h6v6h6v6h-6v12h-6V20h-6v-6h6z",
      "M50 28c-6 0-9 5-9 10l9 20 9-20c0-5-3-10-9-10z",
      "M31 70c-2-8-14-13-14-24 0-14 24-17 33 4 9-21 33-18 33-4 0 11-12 16-14 24z",
      band(19, 69, 7),
      foot(28),
    ],
    lines: "M50 51v13",
  },
};

export const colorOf = (piece) => (piece === piece.toUpperCase() ? "white" : "black");
export const nameOf = (piece) => `${colorOf(piece)} ${NAMES[piece.toLowerCase()]}`;

/** `piece` is a letter as in FEN. */
export function drawPiece(element, piece) {
  const { parts, lines, eye } = SHAPES[piece.toLowerCase()];
  return element(
    "svg",
    { class: `piece ${colorOf(piece)}`, viewBox: "0 0 100 100", "aria-hidden": "true" },
    parts.map((d) => element("path", { d })),
    lines && element("path", { class: "lines", d: lines }),
    eye && element("path", { class: "eye", d: eye }),
  );
}
