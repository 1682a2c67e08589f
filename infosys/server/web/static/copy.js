// The page's only script. Over plain HTTP from another host there is no clipboard, so the command is left selected.
const button = document.getElementById("copy");
const command = document.getElementById("command");
button.hidden = false;
button.addEventListener("click", async () => {
  getSelection().selectAllChildren(command);
  button.textContent = "Selected";
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  }
});
