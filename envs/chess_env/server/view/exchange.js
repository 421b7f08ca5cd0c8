// FEN and PGN, in and out. Each box shows the game, and loads whatever is pasted over it.

// The server takes a million characters, which UTF-16 doubles.
const MAX_FILE_BYTES = 4_000_000;
/** How the server refuses a PGN that is a position. */
const IS_A_FEN = "The PGN starts with a FEN.";
/** How each box can tell, of a text that was refused, that it was meant for the other. */
const MISPLACED = {
  fen: {
    pattern: /^\s*(\[(?!FEN)\w+ +"|\d+\s*\.|([a-h][1-8]|[NBRQK][a-h])[^/]*$)/i,
    advice: "These are moves. Paste them into the PGN box below.",
  },
  pgn: {
    pattern: /^\s*([1-8pnbrqk]+\/){7}/i,
    advice: "This is a FEN. Paste it into the FEN box above.",
  },
};

export function mountExchange(env) {
  const { element } = env;
  const button = (label, onclick) => element("button", { type: "button", onclick }, label);
  const fen = element("input", { id: "fen", spellcheck: "false", autocomplete: "off" });
  const pgn = element("textarea", { id: "pgn", spellcheck: "false", rows: 3 });
  const chooser = element("input", {
    type: "file",
    accept: ".pgn,.fen,.epd,.txt",
    hidden: true,
    onchange: open,
  });
  /** What each box showed before the person touched it. */
  const shown = { fen: "", pgn: "" };
  /** The text of each box that was last refused. */
  const refused = {};
  const isUntouched = (box) => box.value === shown[box.id];
  for (const box of [fen, pgn]) {
    selectOnEntry(box, () => isUntouched(box));
    box.addEventListener("paste", () => {
      if (isUntouched(box) || box.value === refused[box.id]) box.select();
    });
  }
  fen.addEventListener("keydown", (event) => {
    // Loading the position that is on the board would only lose its moves.
    if (event.key === "Enter" && isUntouched(fen)) event.preventDefault();
  });

  /** Whoever loads a position wants to play it, whichever colour the form names. */
  const load = (source) => env.newEpisode({ fen: null, pgn: null, agent_first: true, ...source });

  async function open() {
    const [file] = chooser.files;
    chooser.value = "";
    if (!file) return;
    if (file.size > MAX_FILE_BYTES) {
      const problem = new Error(`${file.name} is too large to be one game. Open a file with one.`);
      throw Object.assign(problem, { code: "VALIDATION_ERROR" });
    }
    // As bytes, since the server knows the encodings in which PGN files come.
    const bytes = new Uint8Array(await file.arrayBuffer());
    await load({ pgn: bytes }).catch((error) => {
      if (!error.message.startsWith(IS_A_FEN)) throw error;
      return load({ fen: bytes });
    });
  }

  function save() {
    const file = new Blob([`${shown.pgn}\n`], { type: "application/x-chess-pgn" });
    const href = URL.createObjectURL(file);
    element("a", { href, download: "game.pgn" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function row(box, ...extras) {
    const name = box.id.toUpperCase();
    async function onsubmit(event) {
      event.preventDefault();
      const text = box.value;
      try {
        await load({ [box.id]: text });
        if (box.value === text) box.value = shown[box.id];
      } catch (error) {
        refused[box.id] = text;
        const { pattern, advice } = MISPLACED[box.id];
        if (error.code === "VALIDATION_ERROR" && pattern.test(text)) error.message = advice;
        throw error;
      }
    }
    const submit = element("button", { "aria-label": `Load ${name}` }, "Load");
    const label = element("label", { for: box.id }, name);
    return element("form", { onsubmit }, label, box, element("div", {}, submit, extras));
  }

  const files = [button("Open…", () => chooser.click()), button("Save", save), chooser];
  return {
    node: element("div", { class: "exchange" }, row(fen), row(pgn, ...files)),
    show(state) {
      for (const box of [fen, pgn]) {
        // What the person is typing outlasts a reply that arrives meanwhile.
        const typing = box === document.activeElement && !isUntouched(box);
        shown[box.id] = state[box.id];
        if (!typing) box.value = state[box.id];
        if (!typing && box === document.activeElement) box.select();
      }
      pgn.scrollTop = pgn.scrollHeight;
    },
  };
}

/** While a box shows the game, entering it selects all of it. */
function selectOnEntry(box, isUntouched) {
  box.addEventListener("focus", () => {
    if (isUntouched()) box.select();
  });
  box.addEventListener("mousedown", (event) => {
    if (box === document.activeElement || !isUntouched()) return;
    event.preventDefault(); // Or the click would put the caret where it landed.
    box.focus();
  });
}
