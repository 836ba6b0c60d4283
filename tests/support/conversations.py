"""What a strict model server demands of a conversation, and a look into the store."""

import json
import sqlite3
from contextlib import closing


def fault_in(messages):
    """Why a strict server would refuse these OpenAI messages, or None."""
    awaited, seen, last = [], set(), "system"
    for message in messages:
        role = message["role"]
        if role == "tool":
            if not awaited or message["tool_call_id"] != awaited.pop(0):
                return "a result does not follow its call"
        elif awaited:
            return "a call has no result"
        elif role == last != "system" or (last, role) == ("system", "assistant"):
            return "the roles do not alternate"
        for call in message.get("tool_calls", ()):
            if call["id"] in seen:
                return "a call's id is repeated"
            seen.add(call["id"])
            awaited.append(call["id"])
        last = role
    return "the model has the last word" if awaited or last == "assistant" else None


def store_of(mm):
    return mm.home / "state" / "sessions.db"


def query(mm, sql, *values):
    with closing(sqlite3.connect(store_of(mm), isolation_level=None)) as store:
        return store.execute(sql, values).fetchall()


def said(mm, session):
    """The texts of a session's stored questions and answers."""
    entries = stored_entries(mm, session)
    return [entry.get("text") for entry in entries if entry["type"] in ("user", "assistant")]


def stored_entries(mm, session):
    rows = query(mm, "SELECT body FROM messages WHERE session = ? ORDER BY rowid", session)
    return [json.loads(body) for (body,) in rows]
