schema: skillspec/v0
id: review
title: Code review
description: Answer questions about a change from its code, and questions about the world from the web.

routes:
  - {id: read_code, label: Read the code, rank: 1}
  - {id: search_web, label: Search the web, rank: 2}

rules:
  - id: reviews_use_the_code
    when: {user_says_any: [review]}
    prefer: read_code
    forbid: [native_search_as_answer]
    reason: Only the code can say whether a change is right.
  - id: releases_use_the_web
    when: {user_says_any: [latest release]}
    prefer: search_web
    reason: Releases are announced elsewhere.

trace: {mode: event_log, required: true}
