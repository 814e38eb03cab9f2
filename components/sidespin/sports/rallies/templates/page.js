"use strict";

const AROUND = 0.7; // Seconds that are played before and after a contact.
const video = document.querySelector("video");
const problem = document.getElementById("problem");
let section = null;
let clicked = null; // The stroke or rally that is playing, or waits for its video to load.

// The strokes' times count from the first frame, which is not at 0 in every file. A video opens there.
const origins = new Map();
const origin = () => origins.get(section.dataset.video);
const start = () => origin() + Math.max(clicked.dataset.first - AROUND, 0);

function load(chosen) {
  section = chosen;
  problem.hidden = true;
  video.src = section.dataset.video + (clicked && origin() !== undefined ? `#t=${start()}` : "");
}

function play() {
  if (!clicked || !video.readyState || origin() === undefined) return;
  video.currentTime = start();
  video.play().catch(() => {}); // The next click may interrupt it.
}

function mark(stroke) {
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  stroke?.setAttribute("aria-current", "true");
}

function follow() {
  if (video.paused) return;
  const now = video.currentTime - origin();
  if (!clicked?.matches(".stroke")) {
    const latest = [...section.querySelectorAll(".stroke")].findLast((stroke) => stroke.dataset.first <= now + 0.2);
    mark(latest && now - latest.dataset.first < 2 * AROUND ? latest : null);
  }
  if (clicked && now > Number(clicked.dataset.last) + AROUND) {
    video.pause();
    clicked = null;
  }
}

document.querySelector("main").addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  mark((clicked = button));
  if (button.closest("section") !== section || video.error) load(button.closest("section"));
  play();
});
problem.querySelector("input").addEventListener("change", ({ target }) => {
  if (!target.files.length) return;
  section.dataset.video = URL.createObjectURL(target.files[0]);
  load(section);
});
video.addEventListener("loadeddata", () => {
  if (origin() === undefined) origins.set(section.dataset.video, video.currentTime);
  play();
});
video.addEventListener("timeupdate", follow);
video.addEventListener("ended", () => (clicked = null));
video.addEventListener("error", () => {
  // A browser gives up at one bad frame, as at the start of a video that was cut without encoding it again.
  const badFrame = video.error.code === MediaError.MEDIA_ERR_DECODE;
  if (badFrame && origin() === undefined) origins.set(section.dataset.video, 0);
  if (badFrame && clicked && !video.src.includes("#")) load(section);
  else problem.hidden = false;
});
load(document.querySelector("section"));
