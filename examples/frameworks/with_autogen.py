"""An AutoGen agent whose tools are Sentinel's, so that each call is governed.

pip install autogen-agentchat 'autogen-ext[openai,mcp]' 'mcp<2'
export OPENAI_API_BASE=http://127.0.0.1:8080/v1 OPENAI_MODEL_NAME=my-model
python with_autogen.py http://127.0.0.1:8000/mcp "Sum up notes.txt in summary.txt"
"""

import asyncio
import os
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.tools.mcp import McpWorkbench, StreamableHttpServerParams

os.environ["OTEL_SDK_DISABLED"] = "true"


async def main(url: str, task: str) -> None:
    headers = {"Authorization": f"Bearer {key}"} if (key := os.getenv("SENTINEL_KEY")) else {}
    model = OpenAIChatCompletionClient(
        base_url=os.environ["OPENAI_API_BASE"],
        model=os.environ["OPENAI_MODEL_NAME"],
        api_key=os.getenv("OPENAI_API_KEY", "none"),
        model_info={
            "family": "unknown",
            "function_calling": True,
            "json_output": False,
            "structured_output": False,
            "vision": False,
        },
    )
    async with McpWorkbench(StreamableHttpServerParams(url=url, headers=headers)) as sentinel:
        assistant = AssistantAgent("assistant", model, workbench=sentinel, max_tool_iterations=20)
        result = await assistant.run(task=task)
    await model.close()
    print(result.messages[-1].to_text())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
