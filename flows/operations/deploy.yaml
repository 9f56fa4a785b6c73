flow: deploy
description: Deploy a build. It stops if the build is not green, and rolls back if the service is unhealthy.
input:
  build: integer
  environment: [staging, production]

tool:
  - name: release.switch
    allow: calls.build.get.data.state == "green"
    undo: release.restore

step:
  - {name: inspect, tool: build.get, args: {build: "{{ input.build }}"}}
  - {name: switch, tool: release.switch, args: {build: "{{ input.build }}", environment: "{{ input.environment }}"}}
  - {name: verify, tool: release.verify, args: {environment: "{{ input.environment }}"}}

route:
  - {from: inspect, to: switch}
  - {from: switch, to: verify}

fallback:
  - {when: tool_error, agent: verify, action: undo}
