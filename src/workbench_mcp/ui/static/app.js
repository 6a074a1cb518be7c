// The MCP App: the view of one tool call, which reaches Workbench through its host.

const VIEW_KEY = "workbench/review";
const ELSEWHERE = "`workbench ui` opens a page with all that waits and all that was changed.";

const view = document.getElementById("view");
const awaited = new Map();
let [lastId, host] = [0, {}];

const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");

function request(method, params) {
  send({ id: ++lastId, method, params });
  return new Promise((resolve, reject) => awaited.set(lastId, { resolve, reject }));
}

function fieldsOf(result) {
  try {
    return JSON.parse(result.content[0].text);
  } catch {
    return {};
  }
}

async function callTool(name, fields) {
  const result = await request("tools/call", { name, arguments: fields }).catch(() => ({}));
  const reply = result._meta?.[VIEW_KEY];
  if (!reply) throw new Refusal({ error: fieldsOf(result).error ?? "This host did not pass that on.", hint: ELSEWHERE });
  if (reply.error) throw new Refusal(reply);
  return reply;
}

/** So that the model does not go on saying that it waits. No text of the change goes with it. */
function tellModel(text) {
  if (host.updateModelContext) request("ui/update-model-context", { content: [{ type: "text", text }] }).catch(() => {});
}

function serverFor(ticket) {
  return {
    async ask(name, { digest, version }) {
      if (name === "preview") return (await callTool("review_show", { ticket, preview: true })).change;
      return callTool("review_decide", { ticket, decision: name, seen: digest ?? version });
    },
    open(url, event) {
      if (!host.openLinks) return;
      event.preventDefault();
      request("ui/open-link", { url }).catch(() => {});
    },
  };
}

const plain = (...content) => h("div.card", content);

async function show(ticket, place = view) {
  const server = serverFor(ticket);
  const below = h("div");
  try {
    const { waiting, change } = await callTool("review_show", { ticket });
    if (waiting) {
      const onDecided = ({ allow, next }) => {
        if (allow !== undefined) tellModel(`The user ${allow ? "approved" : "rejected"} ${waiting.id}, so it ${allow ? "was done" : "was dropped"}.`);
        if (next && allow) show(next, place);
        else if (next) show(next, below);
      };
      fill(place, waitingCard(waiting, server, { onDecided }).element, below);
    } else if (change) {
      const onReversed = async ({ next }, verb) => {
        if (!next) tellModel(`The user ${verb === "Undo" ? "undid" : "made again"} change ${change.id}.`);
        await show(next ?? ticket, place);
        place.querySelector("header")?.focus();
      };
      const heading = h("header", { tabindex: -1 }, changeHeading(change));
      fill(place, h("article.card", heading, changeBody(change, server, { onReversed })));
    } else {
      fill(place, plain(notice("plain", "This no longer waits: it has been decided, or has expired.", prose(ELSEWHERE))));
    }
  } catch (error) {
    fill(place, plain(notice("plain", marked(error.message), error.hint && prose(error.hint))));
  }
}

function onResult(result) {
  const opening = result._meta?.[VIEW_KEY] ?? {};
  const { approval_id: draft, change_id: change, error } = fieldsOf(result);
  if (opening.ticket) return show(opening.ticket);
  let content = notice("plain", "The reply says what was done.");
  // Without a ticket, the host has dropped `_meta`, or this caller may not approve.
  if (draft) content = notice("warn", "This waits for your yes, which cannot be given here.", prose(`Run \`workbench ui\`, or \`workbench approve ${draft}\`.`));
  else if (error) content = notice("bad", marked(opening.error ?? error));
  else if (change) content = notice("good", "Done.", prose(`To take it back, ask for that, or run \`workbench undo ${change}\`.`));
  else if ("dry_run" in opening) content = [notice("plain", "A dry run. Nothing was changed."), diffView(opening.dry_run)];
  else if (opening.link) content = notice("good", "Posted.", link(opening.link, serverFor()), opening.note);
  else if (opening.summary) content = notice("plain", marked(opening.summary));
  fill(view, plain(content));
}

function follow({ theme } = {}) {
  if (theme) document.documentElement.dataset.theme = theme;
}

addEventListener("message", ({ source, data }) => {
  if (source !== parent || data?.jsonrpc !== "2.0") return;
  const { id, method, params } = data;
  if (!method) {
    if (data.error) awaited.get(id)?.reject(data.error);
    else awaited.get(id)?.resolve(data.result);
    awaited.delete(id);
  } else if (method === "ui/notifications/tool-result") onResult(params);
  else if (method === "ui/notifications/tool-cancelled") fill(view, plain(notice("plain", "The call was cancelled.", prose(ELSEWHERE))));
  else if (method === "ui/notifications/host-context-changed") follow(params);
  else if (["ui/resource-teardown", "ping"].includes(method)) send({ id, result: {} });
  else if (id !== undefined) send({ id, error: { code: -32601, message: "Method not found" } });
});

fill(view, plain(h("p.dim", "Working…")));
const greeting = await request("ui/initialize", {
  appInfo: { name: "workbench", version: "1" },
  appCapabilities: {},
  protocolVersion: "2026-01-26",
});
host = greeting.hostCapabilities ?? {};
follow(greeting.hostContext);
send({ method: "ui/notifications/initialized" });
new ResizeObserver(() => {
  send({ method: "ui/notifications/size-changed", params: { height: Math.ceil(view.getBoundingClientRect().height) } });
}).observe(view);
