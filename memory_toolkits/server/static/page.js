// Ties the page together: polling, and what the buttons do.

import { call, openUser, userId } from "./api.js";
import { byId, counted } from "./dom.js";
import { clearFailures, keepOnly, newMessage, put, unsent } from "./outbox.js";
import { drawRecords, selectTab } from "./records.js";
import { loadSettings } from "./settings.js";
import { describe, showProblem, showStatus } from "./status.js";
import { drawOutgoing, drawTranscript, loadTranscript, showEarlier } from "./transcript.js";

const POLL_MILLISECONDS = 1200;

let state = null;
let offline = null; // Why the state could not be read.
let lastSeen = "";
let sending = null; // The key of the message whose reply this page awaits.
let flushing = false;
let refreshes = 0;

function draw() {
  const activity = sending ? "generating_answer" : flushing ? "updating_memory" : null;
  const outbox = unsent();
  // After a reload, the server may still be writing the reply to the last of them.
  const awaited = sending ?? (state?.status === "generating_answer" && outbox.findLast((each) => each.underWay)?.key);
  drawOutgoing(outbox.map((each) => ({ ...each, awaited: each.key === awaited })), actions);
  if (!(state || offline)) return;
  const [status, text] = offline ? ["offline", offline] : describe(state, activity, outbox.length);
  showStatus(status, text);
  byId("send").disabled = Boolean(activity) || status === "generating_answer";
  byId("cancel").hidden = !(flushing || status === "generating_answer");
  byId("flush").disabled = status !== "idle" || !state.pending;
}

function recover() {
  showProblem("");
  clearFailures();
}

const isTroubled = () => Boolean(offline || state?.status === "error" || state?.lost_keys.length);

async function refresh() {
  const ticket = ++refreshes;
  try {
    const fresh = await call("GET");
    const seen = JSON.stringify({ ...fresh, busy_seconds: 0 });
    const transcript = seen !== lastSeen && (await loadTranscript());
    if (ticket !== refreshes) return;
    const wasTroubled = isTroubled();
    if (offline && !byId("settings").open) loadSettings();
    [state, offline] = [fresh, null];
    if (wasTroubled && !isTroubled()) recover();
    drawRecords(state, actions);
    if (transcript) {
      lastSeen = seen;
      // The reply may have been stored even though the connection dropped.
      keepOnly(({ key }) => !transcript.messages.some((message) => message.key === key));
      drawTranscript(transcript, actions);
    }
  } catch (error) {
    if (ticket === refreshes) [offline, lastSeen] = [error.message, ""];
  }
  draw();
}

function refreshAll() {
  lastSeen = "";
  return refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

// Runs one request of the user's, and shows its failure until the next, or until a recovery.
async function act(method, path) {
  showProblem("");
  const failure = await call(method, path).then(() => "", (error) => error.message);
  showProblem(failure);
  await refreshAll();
  return !failure;
}

async function send({ key, text, time }) {
  if (byId("send").disabled) return;
  sending = key;
  put({ key, text, time, underWay: true });
  showProblem("");
  draw();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  try {
    await call("POST", "/chat", { key, text, time });
    clearFailures();
  } catch (error) {
    const failed = { key, text, time, failure: error.message, underWay: error.unanswered };
    if (unsent().some((each) => each.key === key)) put(failed);
  }
  await refreshAll();
  sending = null;
  draw();
}

function setDraft(text) {
  byId("text").value = text;
  sessionStorage.setItem("draft", text);
}

// Says first what else will go.
async function erase(id, question, path, describeMessages = (count) => count > 1 && counted(count - 1, "other message")) {
  const goes = await call("GET", `/erasure/${id}`).catch((error) => showProblem(error.message));
  if (!goes) return;
  const also = [
    describeMessages(goes.messages),
    goes.facts > (id.startsWith("F") ? 1 : 0) && counted(goes.facts, "fact"),
    goes.replies && `${goes.replies} ${goes.replies === 1 ? "reply" : "replies"} written since then`,
    goes.profiles && `${counted(goes.profiles, "profile")} drawn from it`,
  ].filter(Boolean);
  const rest = also.length ? `This also erases ${new Intl.ListFormat("en").format(also)}.` : "Nothing else goes.";
  if (confirm(`${question}\n\n${rest}${describeRebuild(goes)}`)) act("DELETE", path);
}

function describeRebuild({ rebuild, rebuild_usd }) {
  if (!rebuild.length) return "";
  const total = (name) => rebuild.reduce((sum, usage) => sum + usage[name], 0);
  const tokens = total("input_tokens") + total("output_tokens") + total("embedding_tokens");
  const price = rebuild_usd === null ? "at an unknown price" : `for $${rebuild_usd.toFixed(4)}`;
  return ` Rebuilding the rest takes about ${counted(total("calls"), "chat call")} and ${counted(tokens, "token")}, ${price}.`;
}

const actions = {
  forget: ({ id, text }) =>
    erase(id, `Forget “${text}”?`, `/facts/${id}`, (count) => `${counted(count, "message")} that stated it`),
  erase: ({ id, text }) => erase(id, `Erase “${text.slice(0, 200)}”?`, `/messages/${id}?later_replies=true`),
  retry: () => act("POST", "/retry"),
  discard: (message) => act("DELETE", `/messages/${message.id}`),
  send,
  edit(message) {
    setDraft([message.text, byId("text").value].join("\n").trim());
    keepOnly(({ key }) => key !== message.key);
    byId("text").focus();
    draw();
  },
};

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

onSubmit("composer", () => {
  const text = byId("text").value.trim();
  if (!text || byId("send").disabled) return;
  // Typing an unsent message again is sending it again, under the same key.
  send(unsent().find((each) => each.text === text) ?? newMessage(text));
  setDraft("");
});
onSubmit("switch-user", () => openUser(byId("user").value));
byId("user").addEventListener("input", () => (byId("switch").hidden = byId("user").value === userId));
byId("text").addEventListener("input", () => sessionStorage.setItem("draft", byId("text").value));
byId("text").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("cancel").addEventListener("click", () => act("POST", "/cancel"));
byId("earlier").addEventListener("click", () => {
  showEarlier();
  refreshAll();
});
byId("flush").addEventListener("click", async () => {
  selectTab("profiles");
  flushing = true;
  draw();
  await act("POST", "/flush-profiles");
  flushing = false;
  draw();
});
byId("settings").addEventListener("saved", () => {
  recover();
  refreshAll();
});
byId("forget-user").addEventListener("click", async () => {
  if (!confirm(`Delete all messages, memories and settings of “${userId}”?`)) return;
  byId("settings").close();
  if (await act("DELETE")) keepOnly(() => false);
  draw();
  loadSettings();
});
for (const button of byId("views").children) {
  button.addEventListener("click", () => {
    document.body.dataset.view = button.dataset.view;
    for (const each of byId("views").children) each.setAttribute("aria-pressed", each === button);
  });
}

byId("user").value = userId;
byId("text").value = sessionStorage.getItem("draft") ?? "";
loadSettings();
poll();
