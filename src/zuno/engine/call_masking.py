"""Keeping secrets out of what tool calls show, and masks out of what they do."""

import os
import re
from functools import partial
from typing import Any

from msgspec import DecodeError, json, structs

from zuno.core.env_files import is_env_file
from zuno.core.errors import ToolError
from zuno.core.masking import MASK_NOTE, MASK_PATTERN, Masker
from zuno.core.messages import Output, ToolCall, ToolResult
from zuno.core.permissions import GOVERNED_BY
from zuno.core.tools import CallContext, Proposal, Tool


class CallMasking:
    """Masks one turn's tool calls, for its dispatcher. Without a masker, as in a replay, it changes nothing."""

    def __init__(self, masker: Masker | None) -> None:
        self._masker = masker
        self._has_explained = False

    def proposal(self, call: ToolCall, proposal: Proposal) -> Proposal:
        """Return the proposal with its title and preview masked, since both are stored."""
        if not (masker := self._masker):
            return proposal
        preview = proposal.preview and partial(_masked_preview, masker, call, proposal)
        return structs.replace(proposal, title=masker.mask(proposal.title, _plain_arguments(call)), preview=preview)

    def without_masks(self, call: ToolCall, tool: Tool[Any], proposal: Proposal, context: CallContext) -> Proposal:
        """Return a proposal whose run cannot write a mask anywhere, or raise `ToolError`.

        A service gets back the values that it returned itself, such as a token. The file tools see to their own masks.
        """
        if not self._masker or tool.effect != "side_effecting" or _edits_files(tool):
            return proposal
        arguments = self._masker.hand_back(tool.service, call.arguments) if tool.service else call.arguments
        if mask := re.search(MASK_PATTERN, arguments):
            raise ToolError(
                f"Nothing was run: {mask[0]} is a mask, and would be used in place of the secret. To write a file, "
                "use the file tools, which put the value back. Otherwise have the command read the value from where "
                "you saw it, as into a shell variable, or leave the mask out.",
                "invalid_arguments",
            )
        if arguments == call.arguments:
            return proposal
        return structs.replace(proposal, run=tool.propose(tool.parse(arguments), context).run)

    def learn_before(self, proposal: Proposal) -> None:
        """Learn the env files as an allowed call finds them, with any that it names outside the project."""
        if self._masker:
            self._masker.refresh(_files_of(proposal))

    def learn_after(self, tool: Tool[Any], output: Output) -> None:
        """Learn the env files again after a call, unless it is a file tool's and has written none of them."""
        if not (masker := self._masker):
            return
        is_file_tool = tool.name == "read" or _edits_files(tool)
        wrote_one = any(is_env_file(os.path.basename(path)) or masker.knows(path) for path in output.written)
        if wrote_one or not is_file_tool:
            masker.refresh()

    def failure(self, call: ToolCall, output: Output) -> Output:
        """Return the masked output of a call that was refused or has raised, which may have done anything by then."""
        if self._masker:
            self._masker.refresh()
        return self.output(call, output)

    def output(self, call: ToolCall, output: Output) -> Output:
        """Return the output with its text and its diff masked."""
        if not (masker := self._masker):
            return output
        diff = output.diff and masker.mask(output.diff, _plain_arguments(call))
        return structs.replace(output, text=masker.mask(output.text), diff=diff)

    def note_result(self, tool: Tool[Any], masked: Output) -> None:
        """Remember the masks in a service's result, so that their values can be handed back to it."""
        if self._masker and tool.service:
            self._masker.note_result(tool.service, masked.text)

    def explained(self, result: ToolResult) -> ToolResult:
        """Return the result, with a note on what a mask is if it is the turn's first to hold one."""
        if self._has_explained or not self._masker or not re.search(MASK_PATTERN, result.output.text):
            return result
        self._has_explained = True
        return structs.replace(result, output=structs.replace(result.output, text=f"{result.output.text}\n{MASK_NOTE}"))


def _edits_files(tool: Tool[Any]) -> bool:
    return GOVERNED_BY.get(tool.name, tool.name) == "edit"


def _masked_preview(masker: Masker, call: ToolCall, proposal: Proposal) -> str:
    assert proposal.preview
    masker.refresh(_files_of(proposal))
    return masker.mask(proposal.preview(), _plain_arguments(call))


def _files_of(proposal: Proposal) -> list[str]:
    """Return the absolute paths that the call reads or edits."""
    needs = (need for need in proposal.needs if need.key in ("read", "edit"))
    return [path for need in needs for path in (need.subject, *need.aliases) if os.path.isabs(path)]


def _plain_arguments(call: ToolCall) -> str:
    """Return the call's arguments without the escapes that JSON does not need."""
    try:
        return json.encode(json.decode(call.arguments)).decode()
    except (DecodeError, RecursionError):
        return call.arguments
