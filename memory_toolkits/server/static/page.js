// Ties the page together: polling, and what the buttons do.

import { call, userId } from "./api.js";
import { byId, counted } from "./dom.js";
import { clearFailures, keepOnly, newMessage, put, unsent } from "./outbox.js";
import { drawRecords, selectTab } from "./records.js";
import "./sessions.js";
import { loadSettings } from "./settings.js";
import { describe, showProblem, showStatus } from "./status.js";
import { drawOutgoing, drawTranscript, loadTranscript, showEarlier } from "./transcript.js";

const POLL_MILLISECONDS = 1200;
const ARRIVAL_MILLISECONDS = 3000; // For which the server may not know of a message that was sent.

let state = null;
let offline = null; // Why the state could not be read.
let lastSeen = "";
let sending = null; // The key of the message whose reply this page awaits.
let flushing = false;
let refreshing = Promise.resolve();

// Another tab may have sent it, or this one before a reload.
function isAwaited({ key, sentAt }) {
  if (key === sending) return true;
  if (!sentAt || offline) return false;
  return !state || state.answering === key || Date.now() - sentAt < ARRIVAL_MILLISECONDS;
}

function draw() {
  const outbox = unsent().map((each) => ({ ...each, awaited: isAwaited(each) }));
  drawOutgoing(outbox, actions);
  if (!(state || offline)) return;
  const activity = sending ? "generating_answer" : flushing ? "updating_memory" : null;
  const left = outbox.filter((each) => !each.awaited).length;
  showStatus(...(offline ? ["offline", offline] : describe(state, activity, left)));
  const now = offline ? null : state;
  const isReplying = Boolean(sending) || now?.status === "generating_answer";
  byId("send").disabled = isReplying;
  byId("cancel").hidden = !(isReplying || flushing || now?.flushing);
  byId("flush").disabled = Boolean(activity) || now?.status !== "idle" || !now.pending;
}

const isTroubled = () => Boolean(offline || state?.status === "error" || state?.lost_keys.length);

async function load(everything) {
  try {
    const fresh = await call("GET");
    const seen = JSON.stringify({ ...fresh, busy_seconds: 0 });
    const transcript = (everything || seen !== lastSeen) && (await loadTranscript());
    const wasTroubled = isTroubled();
    if (offline && !byId("settings").open) loadSettings();
    [state, offline, lastSeen] = [fresh, null, seen];
    if (wasTroubled && !isTroubled()) showProblem("");
    drawRecords(state, actions);
    if (transcript) {
      // The reply may have been stored even though the connection dropped.
      keepOnly(({ key }) => !transcript.messages.some((message) => message.key === key));
      drawTranscript(transcript, actions);
    }
    for (const each of unsent()) {
      const failure = each.sentAt && !isAwaited(each) && state.unanswered[each.key];
      if (failure) put({ ...each, failure, sentAt: null });
    }
  } catch (error) {
    [offline, lastSeen] = [error.message, ""];
  }
  draw();
}

// One at a time, so that whoever awaits it sees a state from after their request.
const refresh = (everything = false) => (refreshing = refreshing.then(() => load(everything)));
const refreshAll = () => refresh(true);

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
  put({ key, text, time, sentAt: Date.now() });
  showProblem("");
  draw();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  try {
    await call("POST", "/chat", { key, text, time });
  } catch (error) {
    const kept = unsent().find((each) => each.key === key);
    if (kept) put({ ...kept, failure: error.message, sentAt: error.unanswered && kept.sentAt });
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
  const again = goes.reread ? ` The facts of ${counted(goes.reread, "other message")} are made again without it.` : "";
  if (confirm(`${question}\n\n${rest}${again}${describeRebuild(goes)}`)) act("DELETE", path);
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

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("text").value.trim();
  if (!text || byId("send").disabled) return;
  // Typing an unsent message again is sending it again, under the same key.
  send(unsent().find((each) => each.text === text) ?? newMessage(text));
  setDraft("");
});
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
  if (state.flush_error) showProblem(""); // The status line has it.
  flushing = false;
  draw();
});
byId("settings").addEventListener("saved", () => {
  showProblem("");
  clearFailures();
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

document.addEventListener("visibilitychange", () => document.hidden || refresh());
byId("text").value = sessionStorage.getItem("draft") ?? "";
loadSettings();
poll();
