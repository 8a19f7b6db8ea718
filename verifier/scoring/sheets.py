"""The start of a scoring prompt, which all questions about the same evidence share."""

from dataclasses import dataclass
from functools import cached_property

from committee.calls.call import Block, Prompt
from committee.calls.text import packaged_prompt
from verifier.scoring.evidence.exhibit import Exhibit, Shown
from verifier.scoring.letters import Imitations

_NO_SYSTEM = Block("")


def wording(file: str, **filled: str) -> str:
    return packaged_prompt(__package__, f"prompts/{file}.md", **filled)


@dataclass(frozen=True)
class Sheet:
    blocks: tuple[Block, ...]
    images: tuple[Block, ...]
    size: int  # of the evidence, as clipping counts it
    dropped: tuple[float, ...]

    @cached_property
    def imitations(self) -> Imitations:
        return Imitations(block.text for block in self.blocks)

    def prompt(self, question: Block, *, shared: bool) -> Prompt:
        return Prompt(_NO_SYSTEM, (*self.blocks, question), len(self.blocks) * shared, self.images)


@dataclass(frozen=True, slots=True)
class Opening:
    """The judge's role, the host's instructions and the task, with the task's images."""

    block: Block
    images: tuple[Block, ...]

    def sheet(self, *evidence: tuple[Block, Shown]) -> Sheet:
        images = (*self.images, *(image for _, shown in evidence for image in shown.images))
        notice = (
            [Block(wording("images", in_all=str(len(images)), of_task=str(len(self.images))))]
            if images
            else []
        )
        return Sheet(
            (self.block, *notice, *(block for block, _ in evidence)),
            images,
            sum([shown.size for _, shown in evidence]),
            tuple([shown.dropped for _, shown in evidence]),
        )

    def sheet_of_one(self, exhibit: Exhibit, title: str, room: float) -> Sheet:
        shown = exhibit.shown(title, room, len(self.images) + 1)
        return self.sheet((Block(shown.text), shown))
