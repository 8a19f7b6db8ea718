"""What an endpoint teaches by refusing: the same question, put in a form that it takes."""

import logging
import re
from dataclasses import replace

from committee.providers.schemas import with_schema_in_prompt
from committee.providers.wire.common import Sending

log = logging.getLogger(__name__)

_REFUSED = (
    r"unsupported|not (?:\w+ )?support|n't support|unavailable|unrecognized|extra_forbidden|deprecated"
    r"|not (?:permitted|allowed)|unknown (?:\w+ )?(?:name|field|param|variant)"
)
# Of the format as such. A complaint about one schema is not met by giving up all of them.
_NO_SCHEMAS = re.compile(
    rf"(?:json_schema|response.format.type|structured.output).{{0,60}}(?:{_REFUSED})"
    rf"|(?:{_REFUSED}).{{0,40}}(?:json_schema|response.format.type|structured.output)"
    r"|(?:only|must be|should be|expected|one of|supported values).{0,40}json_object"
)
_ONE_SCHEMA = re.compile(
    r"invalid (?:json )?schema|keyword|in context|features not|response_format\.json_schema\.schema"
)
_OTHER_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def _refuses_field(field: str, words: str) -> bool:
    """The name is refused, and not its value."""
    is_about_value = re.search(
        r"too large|at most|less than|greater than|exceed|range|unsupported.value", words
    )
    points_away = re.search(rf"\buse\W+{_OTHER_FIELD[field]}|{_OTHER_FIELD[field]}\W+instead", words)
    return bool(points_away or (field in words and re.search(_REFUSED, words) and not is_about_value))


class Adaptations:
    """One model's. Each is made once and said once, however many calls were refused on the way."""

    def __init__(self, who: str) -> None:
        self._who = who
        self._takes_schema = True
        self._limit_field: str | None = None

    def applied(self, sending: Sending) -> Sending:
        if not self._takes_schema and sending.schema:
            sending = replace(sending, request=with_schema_in_prompt(sending.request))
        if self._limit_field:
            sending = replace(sending, quirks=replace(sending.quirks, limit_field=self._limit_field))
        return sending

    def learn(self, sent: Sending, words: str) -> bool:
        """Take in the refusal of `sent`. True if it would now go otherwise, and so is worth sending again."""
        if sent.quirks.wire == "messages":
            return False
        if sent.schema and _NO_SCHEMAS.search(words) and not _ONE_SCHEMA.search(words):
            if self._takes_schema:
                log.warning(
                    "%s takes no schema, so it is asked for json_object with the schema in the prompt.",
                    self._who,
                )
            self._takes_schema = False
            return True
        field = sent.quirks.limit_field
        if sent.quirks.wire != "chat" or field == self._limit_field or not _refuses_field(field, words):
            return False
        if not self._limit_field:
            self._limit_field = _OTHER_FIELD[field]
            log.warning("%s takes no %s, so it is sent %s.", self._who, field, self._limit_field)
        return True
