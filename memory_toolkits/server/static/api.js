import { byId } from "./dom.js";

export const userId = new URLSearchParams(location.search).get("user") || "demo";

export const pageOf = (id) => `?${new URLSearchParams({ user: id })}`;

export function openUser(id) {
  location.search = pageOf(id);
}

// A browser resolves these two in a path however they are escaped.
export function whyRefused(id) {
  if (id === "." || id === "..") return `A browser cannot reach the user id “${id}”. Choose another.`;
  return id.trim() ? "" : "A user id cannot be blank.";
}

// Calls a route of this page's user. An error's message is fit to show.
export async function call(method, path = "", body = undefined) {
  if (whyRefused(userId)) throw new Error(whyRefused(userId));
  return request(method, `/v1/users/${encodeURIComponent(userId)}${path}`, body);
}

export async function request(method, url, body = undefined) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw Object.assign(new Error("The server cannot be reached."), { unanswered: true });
  });
  if (response.status === 401) {
    askForToken(token);
    throw new Error("The server needs its token.");
  }
  const content = await response.json().catch(() => null);
  if (!response.ok) throw new Error(content?.detail ?? `The server answered ${response.status}.`);
  return content;
}

function askForToken(refused) {
  byId("sign-in-problem").textContent = refused ? "That token was refused." : "";
  if (!byId("sign-in").open) byId("sign-in").showModal();
}

byId("sign-in-form").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value);
  location.reload();
});
