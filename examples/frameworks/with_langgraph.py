"""A LangGraph agent whose tools are Sentinel's, so that each call is governed.

pip install langgraph langchain-openai langchain-mcp-adapters
export OPENAI_API_BASE=http://127.0.0.1:8080/v1 OPENAI_MODEL_NAME=my-model
python with_langgraph.py http://127.0.0.1:8000/mcp "Sum up notes.txt in summary.txt"
"""

import asyncio
import os
import sys
from typing import Any

from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

os.environ["LANGSMITH_TRACING"] = "false"


async def main(url: str, task: str) -> None:
    headers = {"Authorization": f"Bearer {key}"} if (key := os.getenv("SENTINEL_KEY")) else {}
    sentinel = MultiServerMCPClient({"sentinel": {"transport": "streamable_http", "url": url, "headers": headers}})
    tools = await sentinel.get_tools()
    model = ChatOpenAI(
        base_url=os.environ["OPENAI_API_BASE"],
        model=os.environ["OPENAI_MODEL_NAME"],
        api_key=os.getenv("OPENAI_API_KEY", "none"),
    ).bind_tools(tools)

    async def think(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    # A call that is blocked or held is an error result, which the model must hear of.
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    state = await graph.compile().ainvoke({"messages": [("user", task)]})
    print(state["messages"][-1].content)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
