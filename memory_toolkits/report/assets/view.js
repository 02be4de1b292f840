// What is shown lives in the address, so that reload, Back and a shared link all restore it.
const view = () => new URLSearchParams(location.hash.slice(1));

// A list gives its name several values, and an empty value takes the name out.
function addressOf(changes) {
  const address = view();
  for (const [name, values] of Object.entries(changes)) {
    address.delete(name);
    for (const value of [values].flat()) if (value) address.append(name, value);
  }
  return `#${address}`;
}

// For a change that is already on the screen. It adds no step to the browser's history.
function remember(changes) {
  history.replaceState(null, "", addressOf(changes));
}

// The same, for a change that Back should undo.
function step(changes) {
  history.pushState(null, "", addressOf(changes));
}

function sayGone(what) {
  document.getElementById("gone").append(`The link names ${what}, which is no longer in this report. `);
}
