"""The tour, with the Python SDK."""

import asyncio
import json
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types

from harness.wait import PATIENCE_SECONDS

TOUR = json.loads(Path(__file__).with_name("tour.json").read_text())


def wire(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def tour(mode: Any, server: dict[str, Any]) -> dict[str, Any]:
    seen: dict[str, Any] = {"progress": [], "samplingRequests": [], "forms": []}
    logs: asyncio.Queue[Any] = asyncio.Queue()
    updates: asyncio.Queue[str] = asyncio.Queue()

    async def sample(context: Any, params: Any) -> types.CreateMessageResult:
        seen["samplingRequests"].append(wire(params))
        return types.CreateMessageResult.model_validate(TOUR["sampled"])

    async def fill_in(context: Any, params: Any) -> types.ElicitResult:
        seen["forms"].append(wire(params))
        content = {field: TOUR["filledIn"][field] for field in params.requested_schema["required"]}
        return types.ElicitResult(action="accept", content=content)

    async def note_progress(progress: float, total: float | None, message: str | None) -> None:
        seen["progress"].append([progress, total])

    async def note_log(params: Any) -> None:
        logs.put_nowait(wire(params))

    async def note_update(message: Any) -> None:
        if isinstance(message, types.ResourceUpdatedNotification):
            updates.put_nowait(str(message.params.uri))

    client = Client(
        server.get("url") or StdioServerParameters(**server),
        mode=mode,
        sampling_callback=sample,
        elicitation_callback=fill_in,
        logging_callback=note_log,
        log_level="debug",
        message_handler=note_update,
    )
    async with asyncio.timeout(PATIENCE_SECONDS), client:
        seen["revision"] = client.protocol_version
        seen["tools"] = wire(await client.list_tools())["tools"]
        seen["prompts"] = wire(await client.list_prompts())["prompts"]
        seen["resources"] = wire(await client.list_resources())["resources"]
        seen["templates"] = wire(await client.list_resource_templates())["resourceTemplates"]
        for step in ("echo", "structured", "image", "sampling", "elicitation", "research"):
            seen[step] = wire(await client.call_tool(**TOUR[step]))
        seen["slow"] = wire(await client.call_tool(**TOUR["slow"], progress_callback=note_progress))
        for step in ("document", "templated"):
            seen[step] = wire(await client.read_resource(TOUR[step]))
        seen["prompt"] = wire(await client.get_prompt(**TOUR["prompt"]))
        reference = types.PromptReference.model_validate(TOUR["completion"]["ref"])
        seen["completion"] = wire(await client.complete(reference, TOUR["completion"]["argument"]))

        await client.call_tool(**TOUR["logging"])
        seen["log"] = await logs.get()

        if mode == "legacy":
            await client.subscribe_resource(TOUR["document"])
            await client.call_tool(**TOUR["updates"])
            seen["updated"] = await updates.get()
        else:
            async with client.listen(resource_subscriptions=[TOUR["document"]]) as events:
                await client.call_tool(**TOUR["updates"])
                event: Any = await anext(aiter(events))
                seen["updated"] = event.uri
    return seen
