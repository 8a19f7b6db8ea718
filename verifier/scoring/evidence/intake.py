"""Taking in a row's evidence: one shape for all of it, with images read and secrets screened."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from committee.calls.secrets import Screen
from committee.calls.shapes import Broken, within
from committee.calls.text import encodable
from verifier.scoring.evidence.images import MOST_IMAGES, data_url
from verifier.scoring.evidence.parts import looks_like_steps, many, parts_of, unwrapped
from verifier.tasks import values

MOST_STEPS = 10_000

# A part is a kind and its text, which for an image is a `data:` URL.
Step = Sequence[Sequence[str]]
Work = str | Sequence[Step]


@dataclass(frozen=True, slots=True)
class Intake:
    """Every method raises `Broken`. Relative paths start at `folder`, and without one no file is read."""

    screen: Screen = field(default_factory=Screen)
    may_fetch: bool = False
    folder: Path | None = Path()

    def text(self, value: object) -> str:
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and value == value
        if not isinstance(value, str) and not is_number:
            raise Broken("invalid_field", "Give text, or a list of steps or messages.")
        # A terminal's output often holds half a surrogate pair, and that must not cost the run its score.
        return self.screen.passed(encodable(str(value)))

    def images(self, given: object) -> list[str]:
        images = many(values.decoded(given))
        check_image_count(len(images))
        return [self._image(image) for image in images]

    def work(self, given: object) -> Work:
        """An answer or a run. Null is read as empty text."""
        if isinstance(given, values.Cell) and looks_like_steps(run := values.decoded(given)):
            given = run
        given = unwrapped(given, [given])
        if isinstance(given, list | tuple):
            return self.steps(given)
        return "" if _is_null(given) else self.text(given)

    def steps(self, given: object) -> list[Step]:
        given = values.decoded(given)
        given = unwrapped(given, given)
        if _is_nothing(given):
            return []
        steps: list[Step] = []
        images = 0
        for number, step in enumerate(values.listed(given, "steps", MOST_STEPS), start=1):
            with within(f"step {number}"):
                parts = [(kind, content) for kind, content in parts_of(step) if content != ""]
                check_image_count(images := images + sum(kind == "image" for kind, _ in parts))
                steps.append(
                    [[kind, (self._image if kind == "image" else self.text)(it)] for kind, it in parts]
                )
        return steps

    def _image(self, given: object) -> str:
        return data_url(given, self.folder, may_fetch=self.may_fetch)


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _is_nothing(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return not value if isinstance(value, list | tuple) else _is_null(value)


def is_empty(work: Work) -> bool:
    """Whether the model said and did nothing. What it was told does not count."""
    if isinstance(work, str):
        return not work.strip()
    return not any(text.strip() for step in work for kind, text in step if kind not in ("system", "user"))


def check_image_count(count: int) -> None:
    if count > MOST_IMAGES:
        raise Broken("too_many_images", f"A task or a run may have {MOST_IMAGES} images. Leave some out.")


def first_user_message(work: Work) -> str | None:
    for step in () if isinstance(work, str) else work:
        if said := [text for kind, text in step if kind == "user"]:
            return "\n".join(said)
    return None
