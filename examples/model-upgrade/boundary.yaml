id: review-harness/v1
components:
  - {kind: skill.load, subject: "repository-*", scope: in}
  - {kind: tool.call, subject: spec-search, scope: in, version: 1}
  - {kind: model.invoke, scope: out}
  - {kind: requirement, scope: out}
