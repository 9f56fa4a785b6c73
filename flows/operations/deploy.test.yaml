defaults:
  tools: {release.switch: {data: {previous: 40}}}

scenarios:
  - name: a red build is not deployed
    input: {build: 42, environment: staging}
    expect: {status: failed_final, refused: [release.switch]}

  - name: an unhealthy build is rolled back
    input: {build: 43, environment: staging}
    tools: {release.verify: {error: It does not start.}}
    expect:
      status: failed_final
      error: "Undone: release.switch"
      calls: [build.get, release.switch, release.verify, {release.restore: {previous: 40}}]
