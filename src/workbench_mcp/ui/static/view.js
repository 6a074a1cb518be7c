// What the page and the App both show. Text only ever becomes a text node, never markup.
// `server` is either one's way to Workbench: { ask(name, fields), open(link), isReadOnly }.

const ROWS_A_BLOCK = 200;
const ROWS_AT_ONCE = 30000;
const HIDDEN = /(<U\+[0-9A-F]{4,6}>)/;

const ICONS = {
  bench: "M4 8h16M7.5 8 6 19M16.5 8 18 19M6.8 14h10.4",
  file: "M7 3h7l5 5v11a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2zM14 3v5h5",
  edit: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
  move: "M4 12h15M13 6l6 6-6 6",
  folder: "M3 7a2 2 0 0 1 2-2h4l2 3h8a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2z",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  event: "M5 6h14v14H5zM5 10.5h14M9 3.5V7M15 3.5V7",
  post: "M4 5h16v11H10l-4 4v-4H4z",
  task: "M5 4h14v16H5zM8.5 12l2.5 2.5 4.5-5",
  undo: "M9 5 4 10l5 5M4 10h10.5a4.75 4.75 0 0 1 0 9.5H11",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6 6 18",
  dash: "M7 12h10",
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.2",
  chevron: "M9 6l6 6-6 6",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5 20 20",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7.5V12l3 2",
  data: "M5 6c0-4 14-4 14 0v12c0 4-14 4-14 0zM5 6c0 4 14 4 14 0M5 12c0 4 14 4 14 0",
  shield: "M12 3l8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6z",
};
const TOOLS = {
  write_file: ["Wrote", "file"],
  edit_file: ["Edited", "edit"],
  move_file: ["Moved", "move"],
  copy_file: ["Copied to", "file"],
  delete_file: ["Deleted", "bin"],
  export_query: ["Exported", "data"],
  create_event: ["Added", "event"],
  update_event: ["Changed", "event"],
  delete_event: ["Removed", "event"],
  create_issue: ["Posted in", "post"],
  comment_on_issue: ["Commented on", "post"],
  update_issue: ["Updated", "post"],
};
const ACTIONS = {
  move: "Move", copy: "Copy", create: "Create", delete: "Delete", edit: "Edit",
  mkdir: "New folder", rmdir: "Remove folder",
};
const KINDS = {
  post: { label: "Post", icon: "post", yes: "Posted.", no: "Rejected. Nothing was posted." },
  change: { label: "Change", icon: "edit", yes: "Done.", no: "Rejected. Nothing was changed." },
  call: { label: "Call", icon: "search", yes: "Allowed.", no: "Rejected. The call does not run." },
  question: {
    label: "Agent", icon: "task", yes: "Allowed. The conversation went on.",
    no: "Rejected. The call does not run.",
  },
  task: {
    label: "Task", icon: "task", yes: "Allowed. The task goes on.",
    no: "Rejected. The task goes on without it.",
  },
};

class Refusal extends Error {
  constructor({ error, hint, ...rest }) {
    super(error);
    Object.assign(this, rest, { hint });
  }
}

// Elements.

/** h("p.note", { hidden: true }, "text"). Children that are empty or false are left out. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
      else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

/** The second click of a double click may land on whatever has moved under the pointer. */
function button(label, style, act, attributes = {}) {
  const onclick = async (event) => {
    if (event.detail > 1 || element.ariaDisabled === "true") return;
    element.ariaDisabled = "true";
    try {
      await act();
    } finally {
      element.ariaDisabled = null;
    }
  };
  const element = h(`button.${style}`, { type: "button", onclick, ...attributes }, label);
  return element;
}

/** The server has spelt hidden characters out. They are marked, so that they catch the eye. */
function marked(text) {
  if (!text.includes("<U+")) return text;
  const mark = (code) => h("mark", { title: "A hidden character" }, code);
  return text.split(HIDDEN).map((part, at) => (at % 2 ? mark(part) : part));
}

const named = (text) => h("bdi", marked(text));
const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : marked(part)));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function notice(tone, title, ...more) {
  const picture = icon({ good: "check", bad: "alert", warn: "alert", plain: "dash" }[tone]);
  const attributes = { role: tone === "bad" ? "alert" : null, tabindex: -1 };
  const lines = more.filter(Boolean).map((line) => h("p", line));
  return h(`div.notice.${tone}`, attributes, picture, h("div", h("strong", title), lines));
}

const refused = (error) => notice("bad", marked(error.message), error.hint && prose(error.hint));

function link(address, server) {
  if (!/^https?:\/\//i.test(address ?? "")) return null;
  const onclick = (event) => server.open?.(address, event);
  return h("a", { href: address, target: "_blank", rel: "noreferrer", onclick }, marked(address));
}

/** Times come in the user's zone, and are shown as they are whatever the browser's zone. */
function written(time, options) {
  const wall = new Date(`${time.length > 10 ? time.slice(0, 19) : `${time}T00:00`}Z`);
  return wall.toLocaleString(undefined, { timeZone: "UTC", ...options });
}

/** In blocks that the browser lays out only when they come into view. */
function manyRows(items, draw) {
  const holder = h("div.rows", { role: "presentation" });
  const add = (from) => {
    const to = Math.min(items.length, from + ROWS_AT_ONCE);
    for (let at = from; at < to; at += ROWS_A_BLOCK) {
      const name = at ? "div.block" : "div";
      holder.append(h(name, { role: "presentation" }, items.slice(at, at + ROWS_A_BLOCK).map(draw)));
    }
    if (to === items.length) return;
    const more = button(`Show more (${counted(items.length - to, "line")} left)`, "wide", () => {
      more.remove();
      add(to);
    });
    holder.append(more);
  };
  add(0);
  return holder;
}

const scrolling = (label, ...children) =>
  h("div.scroll", { tabindex: 0, role: "group", "aria-label": label }, children);

// Diffs.

/** A hunk is read by its counts, so that no line of a file can pose as a heading. */
function parseDiff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const rows = [];
  let [old, now, oldEnd, nowEnd] = [0, 0, 0, 0];
  for (let at = 0; at < lines.length; at++) {
    const [line, mark] = [lines[at], lines[at][0]];
    const hunk = /^@@ -(\d+),(\d+) \+(\d+),(\d+) @@$/.exec(line);
    if ((old < oldEnd || now < nowEnd) && "-+ ".includes(mark)) {
      const kind = { "-": "removed", "+": "added", " ": "same" }[mark];
      rows.push({ kind, text: line.slice(1), old: mark === "+" ? "" : old++, now: mark === "-" ? "" : now++ });
    } else if (hunk) {
      if (rows.at(-1)?.kind !== "name") rows.push({ kind: "gap" });
      [old, now] = [+hunk[1], +hunk[3]];
      [oldEnd, nowEnd] = [old + +hunk[2], now + +hunk[4]];
    } else if (line.startsWith("--- ") && lines[at + 1]?.startsWith("+++ ")) {
      const name = lines[++at].slice(4);
      rows.push({ kind: "name", text: name === "/dev/null" ? line.slice(4) : name });
    } else {
      rows.push({ kind: "note", text: line.replace(/^\\ /, "") });
    }
  }
  pairUp(rows);
  return rows;
}

/** Where as many lines came as went, each is compared with the one that it replaced. */
function pairUp(rows) {
  for (let at = 0; at < rows.length; at++) {
    let [middle, end] = [at, at];
    while (rows[middle]?.kind === "removed") end = ++middle;
    while (rows[end]?.kind === "added") end++;
    for (let step = 0; middle - at === end - middle && at + step < middle; step++) {
      const [one, other] = [rows[at + step], rows[middle + step]];
      [one.other, other.other] = [other.text, one.text];
    }
    at = Math.max(at, end - 1);
  }
}

/** Whole words, so that no letter is parted from its accent or a code from its brackets. */
function withDifference(text, other) {
  if (other === undefined) return marked(text);
  const [mine, theirs] = [text, other].map((line) => line.split(/(\s+|[,;:()"])/));
  let [start, end] = [0, 0];
  const most = Math.min(mine.length, theirs.length);
  while (start < most && mine[start] === theirs[start]) start++;
  while (start + end < most && mine.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => mine.slice(from, to).join("");
  const [before, after] = [part(0, start), part(mine.length - end)];
  if (!(before + after).trim()) return marked(text);
  return [marked(before), h("em", marked(part(start, mine.length - end))), marked(after)];
}

function diffView(text, home) {
  if (!text) return null;
  const rows = parseDiff(text);
  for (const row of rows) {
    if (home && row.kind === "name" && splitPath(row.text)[0].startsWith(`${home}/`)) row.text = `~${row.text.slice(home.length)}`;
  }
  const draw = (row) => {
    if (row.kind === "gap") return h("div.gap", { "aria-hidden": "true" }, "⋯");
    if (!("old" in row)) return h(`div.${row.kind}`, marked(row.text));
    const tag = { added: "ins", removed: "del", same: "span" }[row.kind];
    const numbers = { "data-old": row.old, "data-now": row.now };
    return h(`div.line.${row.kind}`, numbers, h(tag, withDifference(row.text, row.other)));
  };
  const count = (kind) => rows.filter((row) => row.kind === kind).length;
  const [added, removed] = [count("added"), count("removed")];
  const names = rows.filter((row) => row.kind === "name");
  const title = names.length === 1 ? named(names[0].text) : names.length ? counted(names.length, "file") : "";
  const sizes = h("span.sizes", { role: "img", "aria-label": `${counted(added, "line")} added, ${removed.toLocaleString("en")} removed` },
    h("span.plus", `+${added.toLocaleString("en")}`), h("span.minus", `−${removed.toLocaleString("en")}`));
  const shown = names.length === 1 ? rows.filter((row) => row.kind !== "name") : rows;
  return h("div.panel.diff",
    title && h("div.panel-head", h("span", title), sizes),
    scrolling("Diff", manyRows(shown, draw)));
}

// Steps, as before and after.

function splitPath(path) {
  const at = Math.max(path.lastIndexOf("/"), /^([A-Z]:|~|\\)\\/i.test(path) ? path.lastIndexOf("\\") : -1) + 1;
  return [path.slice(0, at), path.slice(at)];
}

function sharedFolder(paths) {
  let [folder] = splitPath(paths[0]);
  for (const path of paths) while (!path.startsWith(folder)) [folder] = splitPath(folder.slice(0, -1));
  return folder;
}

function stepsView(steps, count = steps?.length) {
  if (!steps?.length) return null;
  const top = sharedFolder(steps.flatMap((step) => (step.to ? [step.path, step.to] : [step.path])));
  const cell = (path) => {
    if (!path) return h("span.none", { role: "cell", "aria-label": "Nothing" }, "—");
    const [folder, name] = splitPath(path.slice(top.length));
    return h("span", { role: "cell" }, folder && h("bdi.dim", marked(folder)), named(name));
  };
  const draw = ({ action, path, to }) =>
    h("div.step", { role: "row" },
      h(`span.action.${action}`, { role: "cell" }, ACTIONS[action] ?? action),
      cell(["create", "mkdir"].includes(action) ? null : path),
      cell(["delete", "rmdir"].includes(action) ? null : (to ?? path)));
  const heads = ["Step", "Before", "After"].map((text) => h("span", { role: "columnheader" }, text));
  return h("div.panel.steps",
    h("div.panel-head", h("span", top && ["In ", named(top)]), h("span.dim", count > steps.length && `The first ${steps.length.toLocaleString("en")} of `, counted(count, "step"))),
    scrolling("Steps", h("div", { role: "table", "aria-label": "Before and after" },
      h("div.step.heads", { role: "row" }, heads), manyRows(steps, draw))));
}

/** Each event is { title, facts: [[label, before, after]] }. */
function eventsView(events) {
  const cell = (text, tag) =>
    text ? h("span", { role: "cell" }, h(tag, marked(text))) : h("span.none", { role: "cell", "aria-label": "Nothing" }, "—");
  const draw = ([label, before, after]) =>
    h("div.step", { role: "row" }, h("span.action", { role: "rowheader" }, label),
      cell(before, before === after ? "span" : "del"), cell(after, before === after ? "span" : "ins"));
  return events.map(({ title, facts }) =>
    h("div.panel.steps.event", h("div.panel-head", named(title)),
      h("div", { role: "table", "aria-label": "Before and after" },
        h("div.step.heads", { role: "row" }, ["Event", "Before", "After"].map((text) => h("span", { role: "columnheader" }, text))),
        facts.map(draw))));
}

function effects({ steps, step_count, diff, events, home }) {
  if (events?.length) {
    return [eventsView(events), diff && h("details", h("summary", "All of it, line by line"), diffView(diff))];
  }
  const isPlainEdit = steps?.length === 1 && diff;
  return [!isPlainEdit && stepsView(steps, step_count), diffView(diff, home)];
}

/** A post's or a task's question. Its first line says what a yes would do. */
function questionView(text) {
  const [first, ...rest] = text.split("\n");
  const body = rest.join("\n").replace(/^\n/, "");
  return [h("p.question", marked(first)), body && h("div.text", marked(body))];
}

// What waits.

/** Its text is a question, an empty line, the start of its diff, and what that leaves out. */
function heldView({ text, diff, shown, home }) {
  const [question] = text.split("\n\n", 1);
  const start = `${question}\n\n${diff.replace(/\n+$/, "")}`;
  if (!text.startsWith(start)) return questionView(text);
  const rest = text.slice(start.length).trim();
  const why = h("p.question", marked(question));
  if (!shown || shown.events) {
    return [why, eventsView(shown?.events ?? []), diffView(diff), rest && h("div.text", marked(rest))];
  }
  const whole = h("details", { ontoggle: () => whole.children[1] ?? whole.append(h("div.text", marked(text))) },
    h("summary", "The question as a terminal shows it"));
  return [why, effects({ ...shown, home }), rest && whole];
}

/** Gives the card, and `decide` for whoever decides on several. */
function waitingCard(item, server, { box, onDecided } = {}) {
  const kind = KINDS[item.kind];
  const outcome = h("div.outcome");
  const body = h("div.card-body", item.kind === "change" ? heldView(item) : questionView(item.text));
  const title = h("h2", { id: `title-${item.id}` }, named(item.target));
  const about = { "aria-describedby": title.id };
  const choose = (allow) => async () => {
    await decide(allow);
    outcome.firstChild.focus({ preventScroll: true });
  };
  const actions = h("div.actions",
    !server.isReadOnly && button("Approve", "primary", choose(true), about),
    button("Reject", "plain", choose(false), about));
  const when = written(item.time, { weekday: "short", hour: "numeric", minute: "2-digit" });
  const element = h("article.card.waiting", { "aria-labelledby": title.id },
    h("header", box, h("span.tile", icon(kind.icon)),
      h("div.grow", title, h("p.dim", item.caller && ["Asked by ", named(item.caller), " · "], when)),
      h("span.badge", kind.label)),
    body, outcome, actions);
  const card = { element, item, decide, close, isOpen: true, isBusy: false };

  function close(result, reply) {
    card.isOpen = false;
    element.classList.add("closed");
    if (box) Object.assign(box, { checked: false, disabled: true });
    actions.remove();
    fill(outcome, result);
    onDecided?.(reply);
  }

  async function decide(allow) {
    if (card.isBusy || !card.isOpen) return false;
    card.isBusy = actions.inert = true;
    actions.classList.add("busy");
    try {
      const reply = await server.ask(allow ? "approve" : "reject", { id: item.id, digest: item.digest });
      body.remove();
      close(notice(allow ? "good" : "plain", allow ? kind.yes : kind.no, link(reply.link, server), reply.note && marked(reply.note)),
        { ...reply, allow });
      return true;
    } catch (error) {
      card.failure = error;
      if (error.next) close(refused(error), { next: error.next });
      else fill(outcome, refused(error));
      return false;
    } finally {
      card.isBusy = actions.inert = false;
      actions.classList.remove("busy");
    }
  }

  return card;
}

// What was changed.

function changeHeading(change) {
  const isFile = change.domain === "files";
  const [verb, picture] = TOOLS[change.tool] ?? ["Changed", isFile ? "folder" : "event"];
  let [place, name] = isFile ? splitPath(change.target) : ["", change.target];
  let title = [h("span.verb", change.undoes ? (change.is_undo ? "Undid a change to" : "Redid a change to") : verb), " ", named(name)];
  if (change.summary) [title, place] = [marked(change.summary.replace(/\.$/, "")), change.target];
  else if (change.source) place = [named(change.source), " → ", named(change.target)];
  else if (change.events?.length) {
    const [{ title: name, facts }] = change.events;
    const fact = facts.find(([, before, after]) => before !== after) ?? facts[0];
    const sides = [...new Set(fact.slice(1))].filter(Boolean).join(" → ");
    title[2] = named(name);
    place = fact === facts[0] ? sides : `${fact[0]}: ${sides.length > 90 ? "changed" : sides}`;
  }
  const state = change.undone ? ["Undone", "plain"]
    : change.outcome === "posted" ? ["Posted", "good"]
    : change.outcome ? ["Outcome unknown", "warn"]
    : change.undoable ? null : ["No longer undoable", "plain"];
  return [
    h("span.tile", icon(change.undoes ? "undo" : picture)),
    h("span.grow", h("span.title", title), place && h("span.place", typeof place === "string" ? named(place) : place)),
    state && h(`span.badge.${state[1]}`, state[0]),
  ];
}

/** A change's content and its buttons. Undo first shows what it would do, in the same place. */
function changeBody(change, server, { extra, onReversed }) {
  const element = h("div.card-body");
  const verb = change.offer === "redo" ? "Redo" : "Undo";
  const status = h("div.outcome");
  const offer = change.offer && !server.isReadOnly && button([icon("undo"), `${verb}…`], `plain.${change.offer}`, preview);

  function show() {
    const isPost = "outcome" in change;
    const facts = [change.approved_by && `Approved by ${change.approved_by}`, `Change ${change.id}`].filter(Boolean);
    fill(element,
      isPost && change.outcome !== "posted" &&
        notice("warn", "It is not known whether this was posted.", "Look for it before you post it again."),
      isPost ? [change.link && h("p", link(change.link, server)), questionView(change.diff).slice(1)] : effects(change),
      !change.diff && !change.steps.length && h("p.dim", "Its content is no longer kept."),
      fill(status), h("div.actions", offer, extra, h("span.dim.aside", prose(facts.join(" · ")))));
  }

  async function preview() {
    let plan;
    try {
      plan = await server.ask("preview", { id: change.id });
    } catch (error) {
      return fill(status, refused(error));
    }
    const confirm = async () => {
      try {
        await onReversed(await server.ask("undo", { id: change.id, version: plan.version }), verb);
      } catch (error) {
        back();
        fill(status, refused(error));
      }
    };
    const back = () => {
      show();
      offer.focus();
    };
    const heading = h("h3", { tabindex: -1 }, `${verb} will make these changes`);
    fill(element, h("div.preview", heading, effects(plan),
      plan.seen_by_others && notice("warn", marked(plan.seen_by_others)),
      h("div.actions", button(`${verb} now`, "primary", confirm), button("Cancel", "plain", back),
        h("span.dim.aside", "You can take this back too."))));
    heading.focus();
  }

  show();
  return element;
}
