"""Options that Camel has and this engine lacks. They are refused by name, and not taken for a slip."""

from cameleer_llm.core.errors import ConfigError
from cameleer_llm.core.options import plain_name

_OF_STEPS = """
    aggregateController aggregateOnException aggregationRepository aggregationStrategyMethodAllowNull
    allowOptimisedComponents allowRedeliveryWhileStopping autoStartComponents breakOnShutdown
    callerRunsWhenRejected completionOnNewCorrelationGroup discardOnAggregationFailure dynamicUri
    exchangeFormatterRef executorService executorServiceRef inputType logHandled logContinued logLanguage logMask
    logExhaustedMessageBody logExhaustedMessageHistory logNewException logRetryStackTrace marker messageHistory
    nodePrefixId onExceptionOccurredRef onPrepare onPrepareFailureRef onRedeliveryRef optimisticLocking
    outputType parallelAggregate precondition redeliveryPolicyRef retryAttemptedLogInterval retryWhileRef
    routePolicy shareUnitOfWork startupOrder synchronous timeoutCheckerExecutorService trace
"""
_OF_ENDPOINTS = """
    bridgeErrorHandler exceptionHandler exchangePattern lazyStartProducer synchronous
    backoffErrorThreshold backoffIdleThreshold backoffMultiplier greedy pollStrategy runLoggingLevel
    scheduledExecutorService scheduler sendEmptyMessageWhenIdle startScheduler timeUnit useFixedDelay
    antFilterCaseSensitive bufferSize checksumFileAlgorithm chmod chmodDirectory copyAndDeleteOnRenameFail
    directoryMustExist doneFileName eagerDeleteTargetFile eagerMaxMessagesPerPoll extendedAttributes filter
    filterDirectory filterFile idempotentEager idempotentKey idempotentRepository inProgressRepository
    includeHiddenDirs includeHiddenFiles keepLastModified maxDepth minDepth moveExistingFileStrategy preMove
    preSort probeContentType processStrategy readLockDeleteOrphanLockFiles readLockLoggingLevel
    readLockMarkerFile readLockMinAge readLockMinLength readLockRemoveOnCommit readLockRemoveOnRollback
    readLockTimeout renameUsingCopy shuffle sorter startingDirectoryMustExist tempFileName
    discardIfNoConsumers limitConcurrentConsumers pollTimeout purgeWhenStopping queue
    daemon pattern time timer
    exchangeFormatter groupActiveOnly groupDelay groupInterval groupSize logMask marker showAllProperties
    showCachedStreams showFiles showFuture showRouteGroup showStackTrace sourceLocationLoggerName style
    autoCloseCount closeOnDone encoding fileWatcher groupLines initialPromptDelay promptDelay scanStream
    scanStreamDelay errorHandler objectMapper uriSchemaLoader contentCache
    cookieHandler fileNameExtWhitelist headerFilterStrategy populateBodyWithForm returnHttpRequestHeaders
    useBodyHandler useCookieHandler useStreaming
"""
OF_STEPS, OF_ENDPOINTS = (frozenset(map(plain_name, names.split())) for names in (_OF_STEPS, _OF_ENDPOINTS))


def refuse_if_among(names: frozenset[str], name: str) -> None:
    if plain_name(name.partition(".")[0]) in names:
        raise ConfigError(f"Camel's option '{name}' is not supported.")
