// The board: moves by click, drag or keyboard, with hints and a choice of promotion.

import { FILES, squaresOf } from "./notation.js";
import { NAMES, colorOf, drawPiece, nameOf } from "./pieces.js";

const DRAG_THRESHOLD_PX = 5;
const CASTLING_FILES = { a: "c", h: "g" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Board {
  #element;
  #onMove;
  #grid;
  #promotion;
  #squares = new Map();
  #position = { pieces: new Map(), legalMoves: [] };
  #selected = null;
  #drag = null;
  #bottom = null;

  /** `onMove` gets a legal move in UCI. */
  constructor(element, onMove) {
    this.#element = element;
    this.#onMove = onMove;
    for (let rank = 8; rank >= 1; rank--) {
      [...FILES].forEach((file, column) => {
        const shade = (column + rank) % 2 ? "dark" : "light";
        const attributes = {
          type: "button",
          class: shade,
          "data-square": file + rank,
          tabindex: -1,
        };
        this.#squares.set(file + rank, element("button", attributes));
      });
    }
    this.#squares.get("e2").tabIndex = 0;
    this.#grid = element("div", {
      class: "squares",
      role: "group",
      "aria-label": "Chess board. Arrow keys move, and Enter picks a square.",
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#pull(event),
      onpointerup: (event) => this.#drop(event),
      onpointercancel: () => this.#endDrag(),
      // A pointer's click was handled as it went down and up. This is Enter, or a screen reader.
      onclick: (event) => event.detail === 0 && this.#choose(squareOf(event.target)),
      onkeydown: (event) => this.#walk(event),
    });
    this.#promotion = element("div", {
      class: "promotion",
      role: "dialog",
      "aria-label": "Promote to",
      hidden: true,
    });
    this.node = element("div", { class: "board" }, this.#grid, this.#promotion);
    this.turnTo("white");
  }

  get bottom() {
    return this.#bottom;
  }

  turnTo(color) {
    if (color === this.#bottom) return;
    this.#bottom = color;
    const buttons = [...this.#squares.values()];
    if (color === "black") buttons.reverse();
    buttons.forEach((button, index) => {
      const [file, rank] = button.dataset.square;
      button.dataset.file = index >= 56 ? file : "";
      button.dataset.rank = index % 8 === 0 ? rank : "";
    });
    this.#grid.replaceChildren(...buttons);
  }

  /** Show `{pieces, legalMoves, lastMove, checked}`, where `checked` is a king's letter. */
  show(position) {
    this.#endDrag();
    const before = this.#position.pieces;
    this.#position = position;
    this.#promotion.hidden = true;
    const moved = position.lastMove ? squaresOf(position.lastMove) : [];
    for (const [square, button] of this.#squares) {
      const piece = position.pieces.get(square);
      if (piece !== before.get(square)) {
        button.replaceChildren(...(piece ? [drawPiece(this.#element, piece)] : []));
      }
      button.classList.toggle("moved", moved.includes(square));
      button.classList.toggle("checked", Boolean(piece) && piece === position.checked);
      button.classList.toggle("movable", this.#movesFrom(square).length > 0);
    }
    this.#select(null);
  }

  /** Take no move until the next `show`. */
  freeze() {
    this.show({ ...this.#position, legalMoves: [] });
  }

  slide(move) {
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    const [from, to] = squaresOf(move).map((square) => this.#squares.get(square));
    const offset = `${from.offsetLeft - to.offsetLeft}px ${from.offsetTop - to.offsetTop}px`;
    const frames = { translate: [offset, "0 0"], zIndex: [3, 3] };
    to.firstChild?.animate(frames, { duration: 180, easing: "ease-out" });
  }

  #movesFrom(start) {
    return this.#position.legalMoves.filter((move) => move.startsWith(start));
  }

  #select(chosen) {
    this.#selected = chosen;
    const targets = chosen ? this.#movesFrom(chosen).map((move) => squaresOf(move)[1]) : [];
    for (const [square, button] of this.#squares) {
      const piece = this.#position.pieces.get(square);
      const isTarget = targets.includes(square);
      button.classList.toggle("selected", square === chosen);
      button.classList.toggle("target", isTarget);
      const words = [
        square,
        piece && nameOf(piece),
        square === chosen && "selected",
        isTarget && "legal move",
      ];
      button.setAttribute("aria-label", words.filter(Boolean).join(", "));
    }
  }

  #choose(square) {
    if (!square) return;
    const moves = this.#selected ? this.#movesFrom(this.#selected + square) : [];
    if (moves.length > 1) this.#askPromotion(this.#selected, square);
    else if (moves.length) this.#onMove(moves[0]);
    else this.#select(square !== this.#selected && this.#movesFrom(square).length ? square : null);
  }

  #askPromotion(from, to) {
    const white = colorOf(this.#position.pieces.get(from)) === "white";
    const close = (letter) => {
      this.#promotion.hidden = true;
      this.#select(null);
      this.#focus(to);
      if (letter) this.#onMove(from + to + letter);
    };
    const choices = [..."qrbn"].map((letter) => {
      const piece = drawPiece(this.#element, white ? letter.toUpperCase() : letter);
      const attributes = { type: "button", value: letter, "aria-label": NAMES[letter] };
      return this.#element("button", attributes, piece);
    });
    this.#promotion.replaceChildren(...choices);
    // The tap that opened the dialog still has its click to come, which would land on it.
    let pressed = false;
    this.#promotion.onpointerdown = () => (pressed = true);
    this.#promotion.onclick = ({ target, detail }) => {
      if (pressed || detail === 0) close(target.closest("button")?.value);
    };
    this.#promotion.onkeydown = (event) => {
      if (event.key === "Escape") return close();
      const [right, down] = ARROWS[event.key] ?? [0, 0];
      const shift = event.key === "Tab" ? (event.shiftKey ? -1 : 1) : right + down;
      if (!shift) return;
      event.preventDefault();
      choices.at((choices.indexOf(event.target) + shift) % choices.length).focus();
    };
    this.#promotion.hidden = false;
    choices[0].focus();
  }

  #press(event) {
    const square = squareOf(event.target);
    if (event.button !== 0 || !square || !this.#movesFrom(square).length) return;
    const piece = this.#squares.get(square).firstChild;
    const start = [event.clientX, event.clientY];
    this.#drag = { square, piece, start, wasSelected: this.#selected === square, moving: false };
    this.#grid.setPointerCapture(event.pointerId);
    this.#select(square);
  }

  #pull({ clientX, clientY }) {
    const drag = this.#drag;
    if (!drag) return;
    drag.moving ||=
      Math.hypot(clientX - drag.start[0], clientY - drag.start[1]) > DRAG_THRESHOLD_PX;
    if (!drag.moving) return;
    const home = this.#squares.get(drag.square).getBoundingClientRect();
    const [x, y] = [clientX - home.left - home.width / 2, clientY - home.top - home.height / 2];
    drag.piece.classList.add("dragged");
    drag.piece.style.translate = `${x}px ${y}px`;
  }

  #drop({ button, clientX, clientY }) {
    if (button !== 0) return;
    const drag = this.#drag;
    this.#endDrag();
    const square = squareOf(document.elementFromPoint(clientX, clientY));
    if (!drag) this.#choose(square);
    else if (square === drag.square) this.#select(drag.wasSelected && !drag.moving ? null : square);
    else {
      const target = square && this.#destination(drag.square, square);
      if (target && this.#movesFrom(drag.square + target).length) this.#choose(target);
      else this.#select(null);
    }
  }

  /** A king that is dropped on its own rook castles. */
  #destination(from, to) {
    const { pieces } = this.#position;
    const isCastling = ["KR", "kr"].includes(`${pieces.get(from)}${pieces.get(to)}`);
    const file = isCastling && from[0] === "e" && from[1] === to[1] && CASTLING_FILES[to[0]];
    return file ? file + to[1] : to;
  }

  #endDrag() {
    this.#drag?.piece.classList.remove("dragged");
    this.#drag?.piece.style.removeProperty("translate");
    this.#drag = null;
  }

  #walk(event) {
    if (event.key === "Escape") this.#select(null);
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const buttons = [...this.#grid.children];
    const index = buttons.indexOf(event.target);
    const [right, down] = ARROWS[event.key];
    const inside = (line) => Math.min(7, Math.max(0, line));
    this.#focus(squareOf(buttons[8 * inside((index >> 3) + down) + inside((index % 8) + right)]));
  }

  /** The board is one stop for the Tab key. */
  #focus(chosen) {
    for (const [square, button] of this.#squares) button.tabIndex = square === chosen ? 0 : -1;
    this.#squares.get(chosen).focus();
  }
}

function squareOf(node) {
  return node?.closest("[data-square]")?.dataset.square;
}
