// Reading what the server writes. The rules of the game stay on the server.

export const FILES = "abcdefgh";

/** A map from each occupied square to its piece's letter. */
export function piecesOf(fen) {
  const cells = fen
    .split(" ")[0]
    .replaceAll("/", "")
    .replace(/\d/g, (gap) => " ".repeat(gap));
  const entries = [...cells].map((piece, index) => [FILES[index % 8] + (8 - (index >> 3)), piece]);
  return new Map(entries.filter(([, piece]) => piece !== " "));
}

export const turnOf = (fen) => (fen.split(" ")[1] === "w" ? "white" : "black");

export const squaresOf = (move) => [move.slice(0, 2), move.slice(2, 4)];

/** The pieces after a legal move, to show while the opponent thinks. */
export function afterMove(pieces, move) {
  const [from, to] = squaresOf(move);
  const piece = pieces.get(from);
  const next = new Map(pieces);
  const sideways = FILES.indexOf(to[0]) - FILES.indexOf(from[0]);
  if (/p/i.test(piece) && sideways && !pieces.has(to)) next.delete(to[0] + from[1]);
  if (/k/i.test(piece) && Math.abs(sideways) === 2) {
    const [corner, beside] = [...(sideways > 0 ? "hf" : "ad")].map((file) => file + from[1]);
    next.set(beside, next.get(corner)).delete(corner);
  }
  const promoted = piece === "P" ? move[4]?.toUpperCase() : move[4];
  next.set(to, promoted ?? piece).delete(from);
  return next;
}

/** The headers of the server's PGN, by name. */
export function headersOf(pgn) {
  const lines = [...pgn.matchAll(/^\[(\S+) "(.*)"\]$/gm)];
  return Object.fromEntries(lines.map(([, name, text]) => [name, text.replace(/\\(.)/g, "$1")]));
}

/** Rows of `{number, white, black}`, from the server's PGN, which has no comments or variations. */
export function moveRows(pgn) {
  const rows = [];
  let side = "white";
  for (const word of pgn.replace(/^\[.*$/gm, "").split(/\s+/)) {
    const [, number, dots] = /^(\d+)(\.+)$/.exec(word) ?? [];
    if (number) {
      rows.push({ number });
      side = dots.length > 1 ? "black" : "white";
    } else if (/^[A-Za-z]/.test(word)) {
      rows.at(-1)[side] = word;
      side = "black";
    }
  }
  return rows;
}
