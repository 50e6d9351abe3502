const box = document.querySelector("input");
const records = [...document.querySelectorAll("main > section")];
box.addEventListener("input", () => {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (element) => words.every((word) => element.textContent.toLowerCase().includes(word));
  for (const record of records) record.hidden = !matches(record);
  for (const folded of document.querySelectorAll("main details")) folded.open = words.length > 0 && matches(folded);
  document.querySelector("output").value = words.length ? `${records.filter((record) => !record.hidden).length} found` : "";
});
