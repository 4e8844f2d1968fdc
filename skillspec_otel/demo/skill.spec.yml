schema: skillspec/v0
id: demo.review
title: change review
description: Review a change by reading the repository, and answer from what was read.

routes:
  - id: read_repository
    label: Read the change and the code around it
    rank: 10
    execution_plan:
      mode: ordered
      phases:
        - id: gather
          owner_skill: demo.review
          description: Find out what changed.
          requires: [list_changes]
        - id: judge
          owner_skill: demo.review
          description: Run the tests and write the review.
          requires: [run_tests]
  - id: web_search
    label: Look it up on the web
    rank: 20

rules:
  - id: reviews_read_the_code
    when:
      user_says_any: [review, pull request]
    prefer: read_repository
    forbid: [native_search_as_answer]
    reason: A review must rest on the code, not on what a search says about it.
  - id: news_needs_the_web
    when:
      user_says_any: [latest release, news]
    prefer: web_search
    reason: The repository cannot know what happened elsewhere.

trace:
  mode: event_log
  required: true
