// Keeps a page up to date, and sends the operator's commands. The server writes all of the page's
// text, escaped, so nothing here builds markup.

const REFRESH_MS = Number(document.body.dataset.refreshSeconds) * 1000;
const TIMEOUT_MS = 5000;

// Makes `node` like `model` in place, so that focus, selected text and drawn charts survive.
function update(node, model) {
  if (node.nodeName !== model.nodeName || node.id !== model.id) {
    node.replaceWith(model);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
  } else {
    for (const name of node.getAttributeNames()) {
      if (!model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    if (model.hasAttribute("data-keep-content")) return;
    const [children, models] = [[...node.childNodes], [...model.childNodes]];
    children.slice(models.length).forEach(child => child.remove());
    models.forEach((each, at) => (children[at] ? update(children[at], each) : node.append(each)));
  }
}

async function refresh() {
  let page = null;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // Shown below, as is an answer that is not one of the dashboard's pages.
  }
  const model = page?.getElementById("page");
  if (model) update(document.getElementById("page"), model);
  document.title = model ? page.title : "No connection · Softgauge";
  document.getElementById("page").hidden = !model;
  document.getElementById("no-server").hidden = Boolean(model);
  document.dispatchEvent(new Event("refreshed"));
  setTimeout(refresh, REFRESH_MS);
}

async function send(form) {
  const fields = new URLSearchParams(new FormData(form));
  const [address, question] = [form.action, form.dataset.confirm];
  if (question && !confirm(question)) return;
  const show = (text, outcome) => {
    const reply = document.querySelector("#reply p");
    if (reply) Object.assign(reply, { textContent: text, className: outcome });
  };
  show("Waiting for the gateway…", "");
  try {
    const response = await fetch(address, { method: "POST", body: fields });
    show(await response.text(), response.ok ? "" : "failed");
  } catch {
    show("The dashboard did not answer. The command may not have been sent.", "failed");
  }
}

document.addEventListener("submit", event => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target);
});
setTimeout(refresh, REFRESH_MS);
