import java.net.ServerSocket;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;

/** A cache of orders.  Each connection renews a few at random, and is told their total. */
public final class Orders {
    private static final int COUNT = 3_000_000;
    private static final int RENEWED = 20_000;

    private record Order(String customer, String note, long cents) {}

    private static Order make(Random random) {
        return new Order("customer-" + random.nextInt(100_000),
                         "ref " + Long.toHexString(random.nextLong()), random.nextInt(50_000));
    }

    public static void main(String[] arguments) throws Exception {
        Random random = new Random(1);
        Map<String, Order> orders = new HashMap<>();

        for (int i = 0; i < COUNT; i++) {
            orders.put("order-" + i, make(random));
        }
        try (ServerSocket server = new ServerSocket(7000, 1, InetAddress.getLoopbackAddress())) {
            while (true) {
                try (Socket client = server.accept()) {
                    long total = 0;

                    for (int i = 0; i < RENEWED; i++) {
                        total += orders.put("order-" + random.nextInt(COUNT), make(random)).cents();
                    }
                    client.getOutputStream().write((total + "\n").getBytes(StandardCharsets.UTF_8));
                }
            }
        }
    }
}
