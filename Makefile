.PHONY: build run test simulate lab e2e bench soak image-check lint format clean

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

build: node_modules/.package-lock.json
	npm run --silent build

run: build
	node dist/src/cli/main.js --backend fake -f examples --hostname-override node-a --cluster-cidr 10.244.0.0/16

test: node_modules/.package-lock.json
	npm test

simulate: build
	node dist/test/simulation/main.js $(ARGS)

lab: build
	node dist/hack/lab/install.js

e2e: build
	node dist/hack/run-tests.js e2e $(ARGS)

bench: build
	node dist/hack/bench/peers.js $(ARGS)

# native, large-node, kernel-costs or lists: see docs/performance.md.
bench-%: build
	node dist/hack/bench/$*.js $(ARGS)

soak: build
	node dist/hack/soak.js $(ARGS)

image-check: build
	node dist/hack/image-check.js

lint: node_modules/.package-lock.json
	npm run lint

format: node_modules/.package-lock.json
	npm run format

clean:
	rm -rf dist .tap
