import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The sort of limits that a managed service sets, for topics that have "managed" in their name. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final long LONGEST_RETENTION_MS = 90L * 86_400_000;
    private static final long LARGEST_MESSAGE = 8L << 20;

    @Override
    public void validate(RequestMetadata request) {
        if (!request.topic().contains("managed")) {
            return;
        }
        Map<String, String> configs = request.configs();
        long retention = Long.parseLong(configs.getOrDefault("retention.ms", "0"));
        if (retention < 0 || retention > LONGEST_RETENTION_MS) {
            throw new PolicyViolationException("retention.ms must be at most 90 days");
        }
        if (Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > LARGEST_MESSAGE) {
            throw new PolicyViolationException("max.message.bytes must be at most 8 MB");
        }
        if (configs.containsKey("segment.bytes") || configs.containsKey("retention.bytes")) {
            throw new PolicyViolationException("segment.bytes and retention.bytes cannot be set");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
