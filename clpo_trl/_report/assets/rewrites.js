// The browser of rewrites: unpack, filter, and show one page at a time, so that its speed does not follow the log's size.

const PAGE_SIZE = 20;
const TYPING_PAUSE_MS = 150;
const UNPACKED_AT_ONCE = 50;
const TERM = /"([^"]*)"?|'(.+?)'(?!\S)|\S+/g;

const byId = (id) => document.getElementById(id);
const controls = byId("filters").elements;
const runs = JSON.parse(byId("runs").textContent);
const blocks = [...document.querySelectorAll("script.rows")];

const rows = [];
let matches = [];
let page = 0;

async function unpack(script) {
  const binary = atob(script.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

// A phone or a word processor types other quotes and spaces than a keyboard does.
function plain(text) {
  return text.toLowerCase().replace(/[“”„‟«»＂「」]/g, '"').replace(/[‘’‚‛]/g, "'").replace(/\s{2,}|[^\S ]/g, " ");
}

function change(row) {
  return row.before === null || row.after === null ? null : row.after - row.before;
}

const CHANGES = {
  "": () => true,
  rose: (row) => change(row) > 0,
  fell: (row) => change(row) < 0,
  same: (row) => change(row) === 0,
  rescued: (row) => row.before === 0 && row.after > 0 && row.after < 1,
};

const ORDERS = {
  earliest: (a, b) => a.rollout - b.rollout,
  latest: (a, b) => b.rollout - a.rollout,
  rise: (a, b) => (change(b) ?? -2) - (change(a) ?? -2),
  fall: (a, b) => (change(a) ?? 2) - (change(b) ?? 2),
};

function hasFate(row, wanted) {
  if (wanted === "accepted" || wanted === "rejected") return isRejected(row) === (wanted === "rejected");
  return !wanted || row.fate === wanted;
}

function applyFilters(wantedPage) {
  const value = (name) => controls[name].value;
  const [run, difficulty, fate, changed] = ["run", "difficulty", "fate", "change"].map(value);
  const [first, last] = [Number(value("first") || 0), Number(value("last") || Infinity)];
  const terms = [...plain(value("search")).matchAll(TERM)].map((match) => match[1] ?? match[2] ?? match[0]);
  matches = rows.filter(
    (row) =>
      (!run || row.run === Number(run)) &&
      (!difficulty || row.difficulty === difficulty) &&
      row.rollout >= first &&
      row.rollout <= last &&
      hasFate(row, fate) &&
      CHANGES[changed](row) &&
      terms.every((term) => row.searched.includes(term)),
  );
  matches.sort(ORDERS[value("order")]);
  showPage(wantedPage);
}

function showPage(wanted) {
  const pages = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  page = Math.min(Math.max(wanted, 0), pages - 1);
  const shown = matches.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const cards = shown.map((row) => rewriteCard(row, runs[row.run], controls.source.checked, controls.marks.checked));
  byId("cards").replaceChildren(...cards);
  byId("no-match").hidden = matches.length > 0;
  byId("count").textContent = `${matches.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rewrites`;
  for (const pager of document.querySelectorAll(".pager")) {
    pager.hidden = pages === 1;
    pager.querySelector(".page").textContent = `Page ${(page + 1).toLocaleString("en")} of ${pages.toLocaleString("en")}`;
    pager.querySelector(".previous").disabled = page === 0;
    pager.querySelector(".next").disabled = page === pages - 1;
  }
  byId("cards").ariaBusy = "false";
}

function defaultOf(control) {
  if (control.type === "checkbox") return String(control.defaultChecked);
  return control.options?.[0].value ?? "";
}

function rememberFilters() {
  const changed = [...controls].map((control) => {
    const value = String(control.type === "checkbox" ? control.checked : control.value);
    return [control.name, value === defaultOf(control) ? "" : value];
  });
  remember({ ...Object.fromEntries(changed), page: page && page + 1 }, "browser");
}

function restoreFilters(state) {
  for (const control of controls) {
    const value = state.get(control.name) ?? defaultOf(control);
    if (control.type === "checkbox") control.checked = value === "true";
    else control.value = value;
    if (control.selectedIndex < 0) control.selectedIndex = 0; // a link from another report
  }
  applyFilters((parseInt(state.get("page")) || 1) - 1);
}

function listen() {
  let typing;
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("filters").addEventListener("input", ({ target }) => {
    byId("cards").ariaBusy = "true";
    clearTimeout(typing);
    const update = () => {
      applyFilters(target.type === "checkbox" ? page : 0);
      rememberFilters();
    };
    typing = setTimeout(update, ["search", "number"].includes(target.type) ? TYPING_PAUSE_MS : 0);
  });
  for (const button of document.querySelectorAll(".pager button")) {
    button.addEventListener("click", () => {
      showPage(page + (button.matches(".next") ? 1 : -1));
      rememberFilters();
      if (byId("count").getBoundingClientRect().top < 0) byId("count").scrollIntoView();
    });
  }
}

async function rowsOf(block) {
  const its = await unpack(block);
  const run = Number(block.dataset.run);
  for (const row of its) {
    const searched = [row.original, row.rewrite, row.solution ?? []].map((pieces) => plain(pieces.join(""))).join("\n");
    Object.assign(row, { run, searched });
  }
  return its;
}

async function openBrowser() {
  for (let start = 0; start < blocks.length; start += UNPACKED_AT_ONCE) {
    byId("count").textContent = `Unpacking the rewrites: ${Math.floor((100 * start) / blocks.length)}%`;
    const unpacked = await Promise.all(blocks.slice(start, start + UNPACKED_AT_ONCE).map(rowsOf));
    for (const row of unpacked.flat()) rows.push(row);
  }
  listen();
  const place = scrollY;
  await followLinks(restoreFilters);
  if (!["browser", "terms"].includes(anchor())) scrollTo(0, place); // the reader may have moved on by now
}

openBrowser().catch((error) => {
  byId("count").textContent = `This browser could not unpack the rewrites (${error.message}). Try a newer one.`;
});
