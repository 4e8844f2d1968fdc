id: review-harness/v1
components:
  - {kind: skill.load, subject: "repository-*", scope: in}
  - {kind: prompt.apply, scope: in}
  - {kind: tool.call, scope: in, version: 1}
  - {kind: model.invoke, scope: out}
  - {kind: requirement, scope: out}
