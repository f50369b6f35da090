name: Review a submission
# Never pull_request_target: this runs a stranger's code, and must have no secret.
on:
  pull_request:
    paths: ["submissions/**"]
permissions:
  contents: read
concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      BASE: ${{ github.base_ref }}
      COMMIT: ${{ github.event.pull_request.head.sha }}
      ACCOUNT: ${{ github.event.pull_request.user.login }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - name: Go by the board's rules, and not by the pull request's
        run: git checkout -q --detach "origin/$BASE"
      - uses: ./.github/actions/sealrun
      - name: Check it. The reply is this run's summary
        run: sealrun review "$COMMIT" --by "$ACCOUNT" --reply "$GITHUB_STEP_SUMMARY"
