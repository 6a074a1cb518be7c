// The page of `workbench ui`: its three tabs, kept up to date by asking the server.

const POLL_MS = 1000;
const CHANGES_AT_ONCE = 100;

const byId = (id) => document.getElementById(id);
const key = new URLSearchParams(location.search).get("key");

const server = {
  isReadOnly: false,
  async ask(name, fields = {}) {
    const response = await fetch(`/api/${name}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
      body: JSON.stringify(fields),
      referrerPolicy: "strict-origin", // Under no-referrer, some browsers send no Origin.
    }).catch(() => null);
    if (!response || response.status === 403) {
      throw new Refusal({
        error: "This page has lost its connection to Workbench.",
        hint: "Run `workbench ui` again. It opens a new page.",
      });
    }
    const reply = await response.json();
    if (!response.ok) throw new Refusal(reply);
    return reply;
  },
};

let toastTimer;
function toast(text) {
  fill(byId("toast"), h("div", icon("check"), h("span", marked(text))));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 6000);
}

function empty(picture, title, ...lines) {
  return h("div.empty", h("span.tile", icon(picture)), h("h2", title), lines.map((line) => h("p", prose(line))));
}

/** Resolves to whether the user confirmed. The focus starts on Cancel. */
function confirmed(title, content, yes) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, h("h2", { id: "dialog-title" }, title), content,
    h("div.actions", button("Cancel", "plain", () => dialog.close(), { autofocus: true }), yes));
  yes.addEventListener("click", (event) => event.detail < 2 && dialog.close("yes"));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}

function size(bytes) {
  const [unit, scale] = [["GB", 2 ** 30], ["MB", 2 ** 20], ["KB", 2 ** 10]].find(([, each]) => bytes >= each) ?? ["B", 1];
  return `${+(bytes / scale).toFixed(1)} ${unit}`;
}

// Waiting. A card keeps its place until the tab is left, so that no button moves under the pointer.

function waitingTab(section) {
  const cards = new Map();
  const list = h("div.cards");
  const nothing = empty("check", "Nothing is waiting",
    "A post, a task or a change that needs your yes appears here as soon as it is asked for.");
  const open = () => [...cards.values()].filter((card) => card.isOpen);
  const chosen = () => open().filter((card) => card.box.checked);
  const all = h("input", { type: "checkbox", onchange() {
    for (const card of open()) card.box.checked = all.checked;
    refresh();
  } });
  const [approve, reject] = [button("", "primary", () => decideAll(true)), button("", "plain", () => decideAll(false))];
  const bar = h("div.bulk", { hidden: true }, h("label", all, "Select all"), h("div.actions", approve, reject));
  nothing.hidden = true;
  section.append(bar, list, nothing);

  function refresh() {
    const [count, picked] = [open().length, chosen().length];
    Object.assign(byId("count"), { hidden: !count, textContent: count });
    document.title = count ? `(${count}) Workbench` : "Workbench";
    nothing.hidden = cards.size > 0;
    bar.hidden = !cards.size;
    Object.assign(all, { checked: picked && picked === count, indeterminate: picked && picked < count, disabled: !count });
    Object.assign(approve, { textContent: `Approve ${picked || ""} selected`, disabled: !picked, hidden: server.isReadOnly });
    Object.assign(reject, { textContent: `Reject ${picked || ""} selected`, disabled: !picked });
  }

  async function decideAll(allow) {
    const picked = chosen();
    const verb = allow ? "Approve" : "Reject";
    const names = picked.map(({ item }) => h("li", h("span.badge", KINDS[item.kind].label), named(item.target)));
    const warning = allow && picked.some(({ item }) => item.kind === "post") && h("p", "Others will see a post, and it cannot be undone.");
    if (!(await confirmed(`${verb} ${counted(picked.length, "item")}?`, [h("ul", names), warning], h("button.primary", verb)))) return;
    let done = 0;
    for (const card of picked) {
      if (await card.decide(allow)) done++;
      else if (allow) break; // A later one may rest on this, as closing an issue does on its comment.
    }
    const failed = picked.find((card) => card.failure);
    (failed?.element.querySelector(".notice") ?? byId("waiting-title")).focus();
    if (done) toast(`${allow ? "Approved" : "Rejected"} ${done} of ${picked.length}.${allow && done < picked.length ? " It stopped at the first that failed." : ""}`);
  }

  return {
    known: () => [...cards.keys()],
    update(state) {
      for (const item of state.new.filter(({ id }) => !cards.has(id))) {
        const box = h("input", { type: "checkbox", "aria-label": `Select ${item.target}`, onchange: refresh });
        const card = Object.assign(waitingCard(item, server, { box, onDecided: refresh }), { box });
        cards.set(item.id, card);
        list.append(card.element);
      }
      if (state.new.length) fill(byId("news"), `${counted(state.waiting.length, "item")} waiting.`);
      for (const card of open()) {
        if (card.isBusy || state.waiting.includes(card.item.id)) continue;
        card.close(card.failure ? refused(card.failure) : notice("plain", "This was decided elsewhere, or has expired."));
      }
      refresh();
    },
    enter() {
      for (const [id, card] of cards) {
        if (card.isOpen) continue;
        card.element.remove();
        cards.delete(id);
      }
      if (today) refresh();
    },
  };
}

// History.

function historyTab(section) {
  let [changes, rows, turn, timer, stamp] = [[], new Map(), 0];
  const search = h("input", { type: "search", placeholder: "Search by path", "aria-label": "Search by path", oninput() {
    clearTimeout(timer);
    timer = setTimeout(() => load(0, CHANGES_AT_ONCE), 200);
  } });
  const caller = h("select", { "aria-label": "Caller", onchange: () => load(0, CHANGES_AT_ONCE) }, h("option", { value: "" }, "All callers"));
  const [list, room, found] = [h("div"), h("div.room"), h("div.unseen", { role: "status" })];
  const more = button("Show older changes", "wide", () => load(changes.length, CHANGES_AT_ONCE), { hidden: true });
  const filters = h("div.filters", { role: "search" }, h("label.search", icon("search"), search), caller);
  section.append(room, filters, found, list, more);

  async function load(offset, limit) {
    const [mine, filter] = [++turn, { search: search.value.trim(), caller: caller.value }];
    let reply;
    try {
      reply = await server.ask("history", { ...filter, offset, limit });
    } catch (error) {
      return mine === turn && fill(list, refused(error));
    }
    if (mine !== turn) return;
    changes = [...new Map([...changes.slice(0, offset), ...reply.changes].map((each) => [each.id, each])).values()];
    for (const name of reply.callers) {
      if (![...caller.options].some((option) => option.value === name)) caller.append(h("option", { value: name }, name));
    }
    more.hidden = !reply.more;
    room.hidden = filters.hidden = !reply.callers.length && !filter.search && !filter.caller;
    const isFiltered = filter.search || filter.caller;
    fill(found, isFiltered && `${reply.more ? "Over " : ""}${counted(changes.length, "change")} found.`);
    if (changes.length) draw();
    else if (isFiltered) fill(list, empty("search", "No change matches", "Try a part of a file's or a folder's name, or another caller."));
    else fill(list, empty("clock", "No changes yet", "When a model writes, moves or deletes a file, or changes an event, you can see it and undo it here."));
  }

  /** Rows that are as they were stay in the document, with their focus and their scrolling. */
  function draw() {
    const [kept, wanted] = [new Map(), []];
    const use = (name, make) => {
      kept.set(name, rows.get(name) ?? make());
      wanted.push(kept.get(name));
    };
    changes.forEach((change, at) => {
      const [day, before] = [change.time.slice(0, 10), changes[at - 1]];
      const isNewDay = day !== before?.time.slice(0, 10);
      if (isNewDay) use(`day ${change.id} ${today}`, () => h("h2.day", dayName(day)));
      if (isNewDay || change.caller !== before.caller) use(`by ${change.id}`, () => h("h3.caller", "By ", named(change.caller)));
      use(JSON.stringify(change), () => row(change));
    });
    const staying = new Set(wanted);
    for (const element of [...list.children]) if (!staying.has(element)) element.remove();
    let next = list.firstChild;
    for (const element of wanted) {
      if (element === next) next = next.nextSibling;
      else list.insertBefore(element, next);
    }
    rows = kept;
  }

  function dayName(day) {
    const year = day.slice(0, 4) === today.slice(0, 4) ? undefined : "numeric";
    const ago = (Date.parse(today) - Date.parse(day)) / 864e5;
    return ["Today", "Yesterday"][ago] ?? written(day, { weekday: "long", day: "numeric", month: "long", year });
  }

  function row(change) {
    const body = h("div");
    const time = h("time", { datetime: change.time }, written(change.time, { hour: "numeric", minute: "2-digit" }));
    const element = h("details.change", { "data-id": change.id, ontoggle },
      h(change.undone ? "summary.undone" : "summary", changeHeading(change), time, icon("chevron")), body);
    async function ontoggle() {
      if (!element.open) return fill(body);
      fill(body, h("div.card-body.dim", "Loading…"));
      try {
        const extra = !server.isReadOnly && button("Forget…", "quiet", () => forget({ id: change.id }));
        fill(body, changeBody(await server.ask("change", { id: change.id }), server, { extra, onReversed }));
      } catch (error) {
        fill(body, h("div.card-body", refused(error)));
      }
    }
    async function onReversed(reply, verb) {
      toast([verb === "Undo" ? "Undone." : "Redone.", reply.note].filter(Boolean).join(" "));
      await reload();
      list.querySelector(`[data-id="${change.id}"] summary`)?.focus();
    }
    return element;
  }

  async function forget(which) {
    try {
      const { ids, newest, related } = await server.ask("forgettable", which);
      if (!ids.length) return toast("No change is that old.");
      const content = [
        h("ul", newest.map((change) => h("li", changeHeading(change))),
          ids.length > newest.length && h("li.dim", `and ${(ids.length - newest.length).toLocaleString("en")} older`)),
        h("p", "This erases the diffs, the earlier versions and any deleted files that were kept. " +
          "Your files stay as they are now, and there will be no undo."),
        related && h("p", `${counted(related, "other change")} to the same place may hold its text too.`),
      ];
      if (!(await confirmed(`Forget ${counted(ids.length, "change")} for good?`, content, h("button.danger", "Forget")))) return;
      toast(`Erased ${counted((await server.ask("forget", { ids })).count, "change")}.`);
      await reload();
      byId("history-title").focus({ preventScroll: true });
    } catch (error) {
      await confirmed("That could not be erased", refused(error), h("span"));
    }
  }

  async function forgetOlder() {
    const days = h("select", [30, 14, 7, 1, 0].map((value) =>
      h("option", { value, selected: value === 7 }, value ? `older than ${counted(value, "day")}` : "of any age")));
    const content = [h("label.field", "Changes", days), h("p", "You will see what that erases before it is done.")];
    if (await confirmed("Forget old changes", content, h("button.primary", "Continue"))) await forget({ days: +days.value });
  }

  const older = button("Forget old changes…", "quiet", forgetOlder);
  async function measure() {
    const { copies, limit, deleted, days } = await server.ask("room");
    older.hidden = server.isReadOnly;
    const facts = [`${size(copies)} of ${size(limit)} for copies`, deleted && `${size(deleted)} of deleted files`, `kept for ${counted(days, "day")}`];
    const text = h("p.grow", h("strong", `The journal takes ${size(copies + deleted)}`), h("span.dim", facts.filter(Boolean).join(" · ")));
    const meter = h("progress", { value: copies, max: limit, "aria-label": "Room for copies" });
    if (!room.firstChild) return fill(room, text, meter, older);
    room.children[0].replaceWith(text);
    room.children[1].replaceWith(meter);
  }

  function reload() {
    measure().catch(() => {}); // The list says what is wrong.
    return load(0, Math.max(CHANGES_AT_ONCE, changes.length));
  }

  return {
    async update(state) {
      if (section.hidden || stamp === state.stamp + today) return;
      stamp = state.stamp + today;
      await reload();
    },
  };
}

// Access.

function accessTab(section) {
  const KINDS_OF_ACCESS = [
    ["files", "Folders", "folder", "None is named, so models get a sample folder. Add yours with `workbench install HOST DIR --write`."],
    ["sql", "Databases", "data", "None is named, so models get a sample database. Spreadsheets in your folders can be queried too."],
    ["calendar", "Calendars", "event", ""],
    ["github", "Repositories", "post", "None is named, so models get sample issues. Set `GITHUB_DEFAULT_REPO`."],
    ["rules", "Rules", "shield", "None. With `[[rules]]` you can have changes to a folder wait for your yes, or be refused."],
  ];
  const STATUSES = { fail: ["Failed", "bad"], warn: ["Warning", "warn"], ok: ["OK", "good"], off: ["Not set up", "plain"] };
  const [grants, findings] = [h("div"), h("div", { "aria-live": "polite" })];
  const again = button("Check again", "plain", check);
  const group = (title, picture, ...rest) => h("div.group-head", h("h2", icon(picture), title), rest);
  section.append(grants, group("Health", "task", again), findings);

  async function check() {
    fill(findings, h("ul.list", h("li.dim", "Checking each part…")));
    try {
      const order = Object.keys(STATUSES);
      const all = (await server.ask("doctor")).findings.sort((a, b) => order.indexOf(a.status) - order.indexOf(b.status));
      const draw = ({ subject, status, detail, fix }) => h("li",
        h("div.grow", h("strong", named(subject)), h("p.dim", marked(detail)), fix && h("p", prose(fix))),
        h(`span.badge.${STATUSES[status][1]}`, STATUSES[status][0]));
      const off = all.filter(({ status }) => status === "off");
      fill(findings, h("ul.list", all.filter((each) => !off.includes(each)).map(draw)),
        off.length && h("details", h("summary", `${counted(off.length, "part")} not set up`), h("ul.list", off.map(draw))));
    } catch (error) {
      fill(findings, refused(error));
    }
  }

  return {
    async enter() {
      if (!findings.firstChild) check();
      try {
        const access = await server.ask("access");
        const draw = ({ name, right, holders }) => h("li",
          h("div.grow", named(name), holders.length && h("p.dim", `Only in ${holders.join(", ")}`)), h("span.badge", right));
        fill(grants, KINDS_OF_ACCESS.map(([kind, title, picture, none]) => [
          group(title, picture), h("ul.list", access[kind].length ? access[kind].map(draw) : h("li.dim", h("p", prose(access.off.includes(kind) ? "Switched off." : none)))),
        ]), h("p.dim.source", "Settings are in ", h("code", access.config), " and in each host's entry."));
      } catch (error) {
        fill(grants, refused(error));
      }
    },
  };
}

// The frame around them.

let [today, state] = ["", null];
const tabs = {
  waiting: waitingTab(byId("waiting-tab")),
  history: historyTab(byId("history-tab")),
  access: accessTab(byId("access-tab")),
};

function route() {
  const name = Object.keys(tabs).find((each) => location.hash === `#${each}`) ?? "waiting";
  for (const each of Object.keys(tabs)) {
    byId(`${each}-tab`).hidden = each !== name;
    document.querySelector(`nav a[href="#${each}"]`).ariaCurrent = each === name ? "page" : null;
  }
  tabs[name].enter?.();
  if (state) tabs.history.update(state);
  return name;
}

async function poll() {
  try {
    state = await server.ask("state", { known: tabs.waiting.known() });
    [today, server.isReadOnly] = [state.today, state.read_only];
    fill(byId("banner"));
    byId("mode").hidden = !server.isReadOnly;
    tabs.waiting.update(state);
    await tabs.history.update(state);
  } catch (error) {
    if (!byId("banner").firstChild) fill(byId("banner"), refused(error));
  }
  setTimeout(poll, POLL_MS);
}

byId("brand").prepend(h("span.tile", icon("bench")));
addEventListener("hashchange", () => byId(`${route()}-title`).focus());
route();
poll();
